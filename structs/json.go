package structs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// hostCommands holds a zero value of each command that a host may send.
var hostCommands = []Command{
	Plan{}, Claim{}, Adopt{}, Unpublish{}, Register{}, Pause{}, Resume{}, Deregister{}, ForceRelease{},
	UpsertNode{}, FenceNode{}, DeleteNode{}, UpsertPlugin{}, UpsertNodePlugin{}, DeleteNodePlugin{},
	UpsertController{}, DeleteController{}, CollectPlugins{}, UpsertAllocation{}, DeleteAllocation{},
	Sync{}, SetPolicy{}, RaiseFormat{},
	Repair{}, DetachStray{}, FenceMachine{}, StartMaintenance{}, EndMaintenance{}, SetSettleTime{},
	DrainNode{}, SetNodeStatus{}, SetAllocationStatus{}, ArmNode{},
	CreateVolume{}, DeleteVolume{}, ExpandVolume{}, CreateSnapshot{}, DeleteSnapshot{}, AllowCreate{}, SetMountProblem{},
	SetLabels{}, RegisterSnapshot{}, RenameVolume{}, RollBackVolume{}, UpsertClass{}, DeleteClass{},
	ModifyVolume{}, SetLocality{}, SetCallTimeout{}, DropLostDisks{}, ReportMounts{}, GiveUpMounts{},
}

// CommandJSON carries a command through JSON with its type, in the form
//
//	{"type": "Pause", "command": {"namespace": "default", "id": "db"}}
//
// A type or a field that this release does not know is an error.
type CommandJSON struct{ Command Command }

type commandEnvelope struct {
	Type    string          `json:"type"`
	Command json.RawMessage `json:"command"`
}

// MarshalJSON implements [json.Marshaler]. The result holds mount flags.
func (c CommandJSON) MarshalJSON() ([]byte, error) {
	typ := reflect.TypeOf(c.Command)
	if !slices.ContainsFunc(hostCommands, func(known Command) bool { return reflect.TypeOf(known) == typ }) {
		return nil, fmt.Errorf("%T is not a command of package structs", c.Command)
	}
	body, err := json.Marshal(c.Command)
	if err != nil {
		return nil, err
	}
	return json.Marshal(commandEnvelope{Type: typ.Name(), Command: body})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (c *CommandJSON) UnmarshalJSON(data []byte) error {
	var envelope commandEnvelope
	if err := json.Unmarshal(data, &envelope); err != nil {
		return err
	}
	i := slices.IndexFunc(hostCommands, func(known Command) bool { return reflect.TypeOf(known).Name() == envelope.Type })
	if i < 0 {
		return fmt.Errorf("%.64q is not a type of command", envelope.Type)
	}
	command := reflect.New(reflect.TypeOf(hostCommands[i]))
	decoder := json.NewDecoder(bytes.NewReader(envelope.Command))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(command.Interface()); err != nil {
		return fmt.Errorf("reading a %s: %w", envelope.Type, err)
	}
	c.Command = command.Elem().Interface().(Command)
	return nil
}

// errorKinds names what a driver can say about a failed call.
var errorKinds = map[string]error{
	"no-effect": ErrNoEffect, "finished": ErrFinished, "not-found": ErrNotFound,
	"permanent": ErrPermanent, "busy": ErrBusy, "full": ErrFull, "unsupported": errors.ErrUnsupported,
}

// DriverError is a driver's error in a form that survives JSON. With [errors.Is]
// it matches those of [ErrNoEffect], [ErrFinished], [ErrNotFound], [ErrPermanent],
// [ErrBusy], [ErrFull] and [errors.ErrUnsupported] that the original did.
type DriverError struct {
	Message string `json:"message"`

	// Kinds is an open set. A kind that this release does not know is ignored.
	Kinds []string `json:"kinds,omitempty"`
}

// NewDriverError returns the form of err that survives JSON, or nil for nil.
func NewDriverError(err error) *DriverError {
	if err == nil {
		return nil
	}
	e := &DriverError{Message: err.Error()}
	for name, kind := range errorKinds {
		if errors.Is(err, kind) {
			e.Kinds = append(e.Kinds, name)
		}
	}
	slices.Sort(e.Kinds)
	return e
}

// Err returns e as an error, which is nil if e is.
func (e *DriverError) Err() error {
	if e == nil {
		return nil
	}
	return e
}

func (e *DriverError) Error() string { return e.Message }

// Unwrap returns the errors that the kinds stand for.
func (e *DriverError) Unwrap() []error {
	var kinds []error
	for _, name := range e.Kinds {
		if kind, ok := errorKinds[name]; ok {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}
