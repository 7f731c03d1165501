package faulttest

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

// request is a call on a single-writer volume. With no allocation named, it reads the holder.
type request struct {
	Volume string
	Stop   string // told to stop, in the plan that places Place
	Place  string
	Node   string
	End    string
}

func (r request) reads() bool { return r.Place == "" && r.End == "" }

type outcome string

const (
	accepted outcome = "accepted"
	inUse    outcome = "in use"
	unknown  outcome = "unknown"

	// failed promises that the call had no effect. It is left out of the
	// history, where any effect that it did have then lacks an explanation.
	failed outcome = "failed"
)

type response struct {
	Outcome outcome
	Holder  string
}

// step is all that a volume should be: a register that holds one allocation or none.
func step(holder string, in request, out response) (legal bool, next string) {
	switch {
	case in.reads():
		return out.Holder == holder, holder
	case in.End != "" && in.End == holder:
		return out.Outcome != inUse, ""
	case in.End != "":
		return out.Outcome != inUse, holder
	case holder == "" || holder == in.Stop:
		return out.Outcome != inUse, in.Place
	}
	return out.Outcome != accepted, holder
}

var model = porcupine.Model{
	Init: func() any { return "" },
	Step: func(holder, in, out any) (bool, any) { return step(holder.(string), in.(request), out.(response)) },
	Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
		byVolume := map[string][]porcupine.Operation{}
		for _, op := range all {
			volume := op.Input.(request).Volume
			byVolume[volume] = append(byVolume[volume], op)
		}
		return slices.Collect(maps.Values(byVolume))
	},
}

// history records calls against a logical clock.
type history struct {
	clock atomic.Int64

	mu         sync.Mutex
	operations []porcupine.Operation
	outcomes   map[outcome]int
}

func newHistory() *history { return &history{outcomes: map[outcome]int{}} }

func (h *history) record(in request, call func() response) response {
	op := porcupine.Operation{Input: in, Call: h.clock.Add(1)}
	out := call()
	op.Output, op.Return = out, h.clock.Add(1)
	if out.Outcome == unknown {
		op.Return = math.MaxInt64 // it may take effect at any time, or after all that anyone saw
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.outcomes[out.Outcome]++
	if out.Outcome != failed {
		h.operations = append(h.operations, op)
	}
	return out
}

func (h *history) count(outcomes ...outcome) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, o := range outcomes {
		n += h.outcomes[o]
	}
	return n
}

func (h *history) check() porcupine.CheckResult {
	return porcupine.CheckOperationsTimeout(model, h.operations, patience)
}

func (h *history) write(ctx context.Context, t *testing.T, server *volclaim.Server, in request) outcome {
	var command structs.Command = structs.DeleteAllocation{ID: in.End}
	if in.Place != "" {
		plan := place(in.Place, in.Node, in.Volume)
		if in.Stop != "" {
			plan.Stop = []string{in.Stop}
		}
		command = plan
	}
	return h.record(in, func() response {
		_, err := server.Apply(ctx, command)
		switch {
		case err == nil:
			return response{Outcome: accepted}
		case errors.Is(err, structs.ReasonInUse):
			return response{Outcome: inUse}
		case errors.Is(err, volclaim.ErrUnknownOutcome):
			return response{Outcome: unknown}
		default:
			assert.NotErrorAs(t, err, new(*structs.Refusal))
			return response{Outcome: failed}
		}
	}).Outcome
}

// read also returns the allocations that may still run, leaving ones included.
func (h *history) read(ctx context.Context, server *volclaim.Server, volume string, options volclaim.ReadOptions) (out response, live []string) {
	out = h.record(request{Volume: volume}, func() response {
		snap, err := server.Read(ctx, options)
		if err != nil {
			return response{Outcome: failed}
		}
		view, _ := snap.Volume(structs.VolumeKey{ID: volume})
		out := response{Outcome: accepted}
		for _, claim := range view.WriteClaims {
			live = append(live, claim.Allocation)
			if !claim.Leaving {
				out.Holder += claim.Allocation // two would make a name that nobody placed
			}
		}
		return out
	})
	return out, live
}

func TestTheCheckerTellsGoodHistoriesFromBad(t *testing.T) {
	type call struct {
		in  request
		out response
	}
	claim := func(id string, o outcome) call { return call{request{Place: id}, response{Outcome: o}} }
	replace := func(old, id string, o outcome) call { return call{request{Stop: old, Place: id}, response{Outcome: o}} }
	end := func(id string, o outcome) call { return call{request{End: id}, response{Outcome: o}} }
	see := func(id string) call { return call{request{}, response{accepted, id}} }
	for name, tc := range map[string]struct {
		calls []call
		want  porcupine.CheckResult
	}{
		"in turn":                      {[]call{claim("a", accepted), claim("b", inUse), replace("a", "c", accepted), end("c", accepted), see("")}, porcupine.Ok},
		"unknown, and late":            {[]call{claim("a", unknown), see(""), see("a")}, porcupine.Ok},
		"unknown, and never":           {[]call{claim("a", unknown), claim("b", accepted), see("b")}, porcupine.Ok},
		"unknown, and twice":           {[]call{claim("a", unknown), see("a"), end("a", accepted), see("a")}, porcupine.Illegal},
		"two holders":                  {[]call{claim("a", accepted), claim("b", accepted)}, porcupine.Illegal},
		"a lost write":                 {[]call{claim("a", accepted), see("")}, porcupine.Illegal},
		"a stale refusal":              {[]call{claim("a", accepted), end("a", accepted), claim("b", inUse)}, porcupine.Illegal},
		"a failure that had an effect": {[]call{claim("a", failed), see("a")}, porcupine.Illegal},
	} {
		h := newHistory()
		for _, c := range tc.calls {
			h.record(c.in, func() response { return c.out })
		}
		assert.Equal(t, tc.want, h.check(), name)
	}
}
