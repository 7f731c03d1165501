package state_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/structs"
)

func TestWeights(t *testing.T) {
	plan := structs.Plan{Stop: []string{"a1"}, Place: make([]structs.Placement, 2)}
	assert.Equal(t, 1, command.Weight())
	assert.Equal(t, 4, command.Weight(plan, structs.CollectPlugins{}))
	assert.GreaterOrEqual(t, command.Weight(structs.Sync{}), command.MaxWeight, "a sync travels alone")
	assert.Equal(t, 300, command.Weight(slices.Repeat([]structs.Command{structs.Plan{}}, 300)...), "or an entry could outgrow the codec's limit")
	for _, c := range []structs.Command{structs.UpsertNode{}, structs.SetNodeStatus{}, structs.FenceNode{}, structs.FenceMachine{}, structs.DeleteNode{}} {
		assert.Equal(t, 16, command.Weight(c), "%T may touch every claim on a node", c)
	}
}

// A decision that the table overlooks would be neither dated nor checked.
func TestTheTableOfCommandsFindsEveryDecision(t *testing.T) {
	signed := structs.Decision{By: "kim"}
	for _, kind := range command.Kinds() {
		value, fields := reflect.New(kind.Type).Elem(), 0
		for _, field := range value.Fields() {
			for _, d := range []reflect.Value{reflect.ValueOf(signed), reflect.ValueOf(new(signed))} {
				if field.Type() == d.Type() {
					field.Set(d)
					fields++
				}
			}
		}
		c := value.Interface().(structs.Command)
		mapped := command.MapDecisions([]structs.Command{c}, func(d structs.Decision) structs.Decision {
			d.AsOf = 7
			return d
		})
		was, found := command.DecisionOf(c)
		is, _ := command.DecisionOf(mapped[0])
		require.Equal(t, fields > 0, found, "%v", kind.Type)
		if found {
			assert.Equal(t, signed, was, "the caller's %v is left alone", kind.Type)
			assert.Equal(t, structs.Decision{By: "kim", AsOf: 7}, is, "%v", kind.Type)
		}
	}
}
