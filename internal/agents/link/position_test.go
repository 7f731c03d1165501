package link

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPositionFollows(t *testing.T) {
	seen := Position{Index: 50, EpochIndex: 10, Serial: 7}
	for name, test := range map[string]struct {
		next    Position
		follows bool
	}{
		"the same":                               {seen, true},
		"later under the same leader":            {Position{Index: 51, EpochIndex: 10, Serial: 7}, true},
		"a new leader":                           {Position{Index: 51, EpochIndex: 51, Serial: 7}, true},
		"a restore into a shorter log":           {Position{Index: 31, EpochIndex: 31, Serial: 1 << 50, RestoreIndex: 30}, true},
		"an older state in a longer log":         {Position{Index: 90, EpochIndex: 89, Serial: 6}, false},
		"an older log, under a leader like ours": {Position{Index: 49, EpochIndex: 10, Serial: 7}, false},
		"an older log that has since caught up":  {Position{Index: 90, EpochIndex: 40, Serial: 20}, false},
	} {
		assert.Equal(t, test.follows, test.next.Follows(seen), name)
	}
}
