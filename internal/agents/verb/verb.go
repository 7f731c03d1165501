// Package verb is the one list of the storage calls that end at a plugin.
//
// The hub, the agent and the router pass calls on without caring which they are. So
// each turns a method of [Driver] into a [Call], which says where it goes, can travel
// as JSON, and can be made on another Driver. A new verb needs an entry in table.go,
// and the method of csi.Client that serves it.
package verb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/volclaim/volclaim/structs"
)

// Verb is a kind of call. It ties the type of the request to that of the result.
type Verb[Request, Result any] struct {
	// Name is what the protocol calls it, and never changes.
	Name    string
	Address func(Request) Address
	method  func(Driver, context.Context, Request) (Result, error)
}

// None is the request or the result of a verb that has none.
type None struct{}

// Address says where a call goes.
type Address struct {
	Plugin string

	// OnController says that the call is for Controller, and not for the instance on Node.
	OnController     bool
	Controller, Node string

	// Disk is the external ID that the call is about or, before there is one, the name
	// to create. The calls for one disk are made in order.
	Disk string

	// Epoch is that of the leader that decided on the call.
	Epoch uint64
}

// Call is one call of any verb.
type Call struct {
	Verb string
	Address

	// Request and Result are for encoding/json. Result points at where the caller expects it.
	Request, Result any

	// Make makes the call on a driver, and fills in Result.
	Make func(context.Context, Driver) error
}

// Call returns a call that leaves its result in result.
func (v Verb[Request, Result]) Call(request Request, result *Result) Call {
	return Call{
		Verb: v.Name, Address: v.Address(request), Request: request, Result: result,
		Make: func(ctx context.Context, d Driver) (err error) {
			*result, err = v.method(d, ctx, request)
			return err
		},
	}
}

// Decode reads a call that has travelled as JSON. For a verb that is not in the table,
// its error is [errors.ErrUnsupported].
func Decode(name string, request []byte) (Call, error) {
	decode := decoders[name]
	if decode == nil {
		return Call{}, errors.ErrUnsupported
	}
	return decode(request)
}

var decoders = map[string]func([]byte) (Call, error){}

func define[Request, Result any](
	name structs.Call, address func(Request) Address, method func(Driver, context.Context, Request) (Result, error),
) Verb[Request, Result] {
	v := Verb[Request, Result]{string(name), address, method}
	decoders[v.Name] = func(body []byte) (Call, error) {
		var request Request
		err := json.Unmarshal(body, &request)
		return v.Call(request, new(Result)), err
	}
	return v
}

func noResult[Request any](method func(Driver, context.Context, Request) error) func(Driver, context.Context, Request) (None, error) {
	return func(d Driver, ctx context.Context, r Request) (None, error) { return None{}, method(d, ctx, r) }
}

// Forwarder is a [Driver] that hands every call to one function. Embed it under an
// unexported alias, and [Connect] it. Until then, its calls fail with no effect.
type Forwarder struct {
	carry atomic.Pointer[func(context.Context, Call) error]
}

// Connect has f hand its calls to carry. It is no method, so that embedding f does not export it.
func Connect(f *Forwarder, carry func(context.Context, Call) error) { f.carry.Store(&carry) }

func forward[Request, Result any](ctx context.Context, f *Forwarder, v Verb[Request, Result], r Request) (result Result, _ error) {
	carry := f.carry.Load()
	if carry == nil {
		return result, fmt.Errorf("%w: the driver has no instance of plugin %q", structs.ErrNoEffect, v.Address(r).Plugin)
	}
	err := (*carry)(ctx, v.Call(r, &result))
	return result, err
}

func errorOf(_ None, err error) error { return err }
