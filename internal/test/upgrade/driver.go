package upgrade

import (
	"context"
	"net/rpc"

	"github.com/volclaim/volclaim/structs"
)

// StorageCall is a call on the test's storage, which outlives the server processes. One of its requests is set.
type StorageCall struct {
	Call       structs.Call
	Controller structs.ControllerRequest
	Node       structs.NodeRequest
}

type driver struct{ storage *rpc.Client }

func (d driver) call(call StorageCall) (result structs.AttachResult, _ error) {
	err := d.storage.Call("Storage.Call", call, &result)
	return result, err
}

func (d driver) onNode(call structs.Call, r structs.NodeRequest) error {
	_, err := d.call(StorageCall{Call: call, Node: r})
	return err
}

func (d driver) Attach(_ context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	return d.call(StorageCall{Call: structs.CallAttach, Controller: r})
}

func (d driver) Detach(_ context.Context, r structs.ControllerRequest) error {
	_, err := d.call(StorageCall{Call: structs.CallDetach, Controller: r})
	return err
}

func (d driver) Stage(_ context.Context, r structs.NodeRequest) error {
	return d.onNode(structs.CallStage, r)
}

func (d driver) Mount(_ context.Context, r structs.NodeRequest) error {
	return d.onNode(structs.CallMount, r)
}

func (d driver) Unmount(_ context.Context, r structs.NodeRequest) error {
	return d.onNode(structs.CallUnmount, r)
}

func (d driver) Unstage(_ context.Context, r structs.NodeRequest) error {
	return d.onNode(structs.CallUnstage, r)
}
