package work

import (
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Subject is the record that a call belongs to.
type Subject uint8

// The subjects.
const (
	NoSubject          Subject = iota // a fence, or a call that this release does not know
	SiteAttach                        // [tables.Site].Attach
	SiteStage                         // [tables.Site].Stage
	ClaimMount                        // [tables.Claim].Mount, or that of a mount that the site has kept
	SiteExpand                        // [tables.Site].ExpandTo
	ResourceLife                      // [tables.Resource].Step
	ResourceSize                      // [tables.Resource].Expand
	ResourceParameters                // [tables.Resource].Modify
)

// CallKind is all that the rules know of a kind of storage call.
type CallKind struct {
	Subject      Subject
	Direction    tables.Direction
	Opposite     structs.Call
	OnController bool
	Level        format.Level
}

// calls has one entry for each storage call.
var calls = map[structs.Call]CallKind{
	structs.CallAttach:  {SiteAttach, tables.Up, structs.CallDetach, true, format.Level1},
	structs.CallDetach:  {SiteAttach, tables.Down, structs.CallAttach, true, format.Level1},
	structs.CallStage:   {SiteStage, tables.Up, structs.CallUnstage, false, format.Level1},
	structs.CallUnstage: {SiteStage, tables.Down, structs.CallStage, false, format.Level1},
	structs.CallMount:   {ClaimMount, tables.Up, structs.CallUnmount, false, format.Level1},
	structs.CallUnmount: {ClaimMount, tables.Down, structs.CallMount, false, format.Level1},
	structs.CallFence:   {NoSubject, tables.Idle, "", false, format.Level1},

	structs.CallCreate:         {ResourceLife, tables.Up, structs.CallDelete, true, format.Level2},
	structs.CallDelete:         {ResourceLife, tables.Down, structs.CallCreate, true, format.Level2},
	structs.CallSnapshot:       {ResourceLife, tables.Up, structs.CallDeleteSnapshot, true, format.Level2},
	structs.CallDeleteSnapshot: {ResourceLife, tables.Down, structs.CallSnapshot, true, format.Level2},
	structs.CallExpand:         {ResourceSize, tables.Up, "", true, format.Level2},
	structs.CallNodeExpand:     {SiteExpand, tables.Up, "", false, format.Level2},
	structs.CallModify:         {ResourceParameters, tables.Up, "", true, format.Level3},
}

// KindOf describes a call.
func KindOf(call structs.Call) CallKind { return calls[call] }

// Direction says whether a storage call sets up or tears down.
func Direction(call structs.Call) tables.Direction { return calls[call].Direction }

// Makes reports whether a call makes a disk or a snapshot.
func Makes(call structs.Call) bool { return call == structs.CallCreate || call == structs.CallSnapshot }

// OfResource reports whether such a call is made for a resource.
func (k CallKind) OfResource() bool {
	return k.Subject == ResourceLife || k.Subject == ResourceSize || k.Subject == ResourceParameters
}

// AtSite reports whether such a call is made for a site.
func (k CallKind) AtSite() bool {
	return k.Subject == SiteAttach || k.Subject == SiteStage || k.Subject == ClaimMount || k.Subject == SiteExpand
}
