package db

// array is one version of the rows of a table. It is a shallow tree, so that a new
// version copies only the blocks on the way to the rows that change. The zero value is empty.
type array struct {
	root  *block
	shift uint8 // how many of a place's low bits are for the blocks beneath the root
	used  place // no place from here on has ever had a row
	free  *freePlace
}

// place is where a row is in its array, from its insertion until its deletion. Equal
// states may have their rows in different places, so no place ever leaves this package.
type place uint32

// freePlace is a stack of the places whose rows were deleted.
type freePlace struct {
	place place
	next  *freePlace
}

const (
	blockBits = 4
	blockSize = 1 << blockBits
)

type block struct {
	// madeBy is the transaction that made the block, which alone may change it.
	madeBy uint64

	// items are the blocks beneath it, or on the lowest level the rows.
	items [blockSize]any
}

// get returns the row at a place.
func (a *array) get(p place) any {
	b := a.root
	for shift := a.shift; shift > 0; shift -= blockBits {
		b = b.items[p>>shift%blockSize].(*block)
	}
	return b.items[p%blockSize]
}

// set changes the row at a place.
func (a *array) set(transaction uint64, p place, row any) {
	a.root = a.root.ownedBy(transaction)
	b := a.root
	for shift := a.shift; shift > 0; shift -= blockBits {
		item := &b.items[p>>shift%blockSize]
		b, _ = (*item).(*block)
		b = b.ownedBy(transaction)
		*item = b
	}
	b.items[p%blockSize] = row
}

// ownedBy returns b, or else a copy that the transaction may change. A nil b is empty.
func (b *block) ownedBy(transaction uint64) *block {
	switch {
	case b == nil:
		return &block{madeBy: transaction}
	case b.madeBy != transaction:
		return &block{transaction, b.items}
	}
	return b
}

// add finds a place for a new row.
func (a *array) add(transaction uint64, row any) place {
	p := a.used
	if a.free != nil {
		p, a.free = a.free.place, a.free.next
	} else {
		a.used++
	}
	if p>>a.shift == blockSize { // the tree is full, and gets another level
		a.root, a.shift = &block{transaction, [blockSize]any{a.root}}, a.shift+blockBits
	}
	a.set(transaction, p, row)
	return p
}

// remove gives a row's place up.
func (a *array) remove(transaction uint64, p place) {
	a.set(transaction, p, nil)
	a.free = &freePlace{p, a.free}
}
