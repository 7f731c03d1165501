// Package wire encodes what servers say to each other besides raft's own messages.
//
// A connection opens with a [Hello], which is answered by a [Reply]. Then it
// belongs to raft, or carries calls, one at a time:
//
//	caller: Offer      what it wants, how large the request is, how long it will wait
//	callee: Reply      OK to go ahead, or a refusal, which ends the call
//	caller: the request's bytes
//	callee: Reply      the result
//
// The go-ahead costs a round trip and buys certainty: a caller that meets a
// stale connection or a dead server knows that its request was not executed.
// Numbers are big-endian.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	// Version is the only version of the protocol that this package speaks.
	Version = 1
	// MaxBody is the limit of a request and of a reply, in bytes.
	MaxBody = 64 << 20

	magic = "VCLM"
)

// ErrTooLarge means that a body is longer than [MaxBody].
var ErrTooLarge = errors.New("too large")

// CheckSize returns [ErrTooLarge] if size is past the limit.
func CheckSize(size int64) error {
	if size > MaxBody {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, MaxBody)
	}
	return nil
}

// Stream says what a connection will carry.
type Stream byte

// The kinds of connection.
const (
	Raft Stream = iota + 1
	Calls
)

// ClusterID tells clusters apart. It is zero on a server that has joined none.
type ClusterID [16]byte

// Hello opens a connection.
type Hello struct {
	Stream  Stream
	Cluster ClusterID
}

// Write sends h.
func (h Hello) Write(w io.Writer) error {
	_, err := w.Write(append(append([]byte(magic), Version, byte(h.Stream)), h.Cluster[:]...))
	return err
}

// ReadHello reads a Hello, and nothing past it.
func ReadHello(r io.Reader) (Hello, error) {
	// The version is read first, as what follows may have another length in another version.
	var head [len(magic) + 1]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Hello{}, err
	}
	if string(head[:len(magic)]) != magic {
		return Hello{}, errors.New("the peer speaks another protocol, or only one side uses TLS")
	}
	if v := head[len(magic)]; v != Version {
		return Hello{}, fmt.Errorf("protocol version %d is not supported, only version %d", v, Version)
	}
	var rest [1 + len(ClusterID{})]byte
	if _, err := io.ReadFull(r, rest[:]); err != nil {
		return Hello{}, err
	}
	h := Hello{Stream: Stream(rest[0]), Cluster: ClusterID(rest[1:])}
	if h.Stream != Raft && h.Stream != Calls {
		return Hello{}, fmt.Errorf("unknown kind of stream %d", h.Stream)
	}
	return h, nil
}

// Op names what a call asks for. The values are the user's.
type Op byte

// Offer announces a request.
type Offer struct {
	Op   Op
	Size uint32
	// Timeout is what is left of the caller's time, or zero for no limit.
	// Unlike a deadline it needs no agreement between clocks.
	Timeout time.Duration
}

// Write sends o.
func (o Offer) Write(w io.Writer) error {
	b := append(make([]byte, 0, 13), byte(o.Op))
	b = binary.BigEndian.AppendUint32(b, o.Size)
	b = binary.BigEndian.AppendUint64(b, uint64(o.Timeout))
	_, err := w.Write(b)
	return err
}

// ReadOffer reads an Offer, and refuses one past the limit with [ErrTooLarge].
func ReadOffer(r io.Reader) (Offer, error) {
	var b [13]byte
	if _, err := io.ReadFull(r, b[:]); err != nil {
		return Offer{}, err
	}
	o := Offer{Op: Op(b[0]), Size: binary.BigEndian.Uint32(b[1:]), Timeout: time.Duration(binary.BigEndian.Uint64(b[5:]))}
	if o.Timeout < 0 {
		return Offer{}, fmt.Errorf("negative timeout %v", o.Timeout)
	}
	return o, CheckSize(int64(o.Size))
}

// Status says how a step went. The values other than OK are the user's.
type Status byte

// OK is the status of success.
const OK Status = 0

// Reply is a result, or the text of an error.
type Reply struct {
	Status Status
	Body   []byte
}

// Write sends p.
func (p Reply) Write(w io.Writer) error {
	if err := CheckSize(int64(len(p.Body))); err != nil {
		return err
	}
	head := binary.BigEndian.AppendUint32([]byte{byte(p.Status)}, uint32(len(p.Body)))
	if _, err := w.Write(head); err != nil || len(p.Body) == 0 {
		return err
	}
	_, err := w.Write(p.Body)
	return err
}

// ReadReply reads a Reply, and nothing past it.
func ReadReply(r io.Reader) (Reply, error) {
	var head [5]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Reply{}, err
	}
	body, err := ReadBody(r, binary.BigEndian.Uint32(head[1:]))
	return Reply{Status: Status(head[0]), Body: body}, err
}

// ReadBody reads size bytes. Its buffer grows as they arrive, so a size that is only claimed costs nothing.
func ReadBody(r io.Reader, size uint32) ([]byte, error) {
	if err := CheckSize(int64(size)); err != nil || size == 0 {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err != nil {
		return nil, err
	}
	if len(body) < int(size) {
		return nil, io.ErrUnexpectedEOF
	}
	return body, nil
}
