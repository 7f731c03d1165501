package codec_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/server/pack"
	"github.com/volclaim/volclaim/structs"
)

// Weightless commands could be packed into an entry that no server decodes.
func TestThePackerCountsEveryCommandTowardsTheLimit(t *testing.T) {
	empty := slices.Repeat([]structs.Command{structs.Plan{}}, codec.MaxCommands)
	assert.GreaterOrEqual(t, pack.Weight(empty), codec.MaxCommands)
}
