package action

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/internal/admin/api"
)

func TestAChangeOfServersNeedsVotersThatAnswer(t *testing.T) {
	members := []api.Member{
		{ID: "s1", Voter: true, Live: true, Leader: true}, {ID: "s2", Voter: true, Live: true}, {ID: "dead", Voter: true}, {ID: "new", Live: true},
	}
	for id, want := range map[string]error{"dead": nil, "new": nil, "s2": api.ReasonNoQuorum, "s9": api.ReasonNotFound, "": api.ReasonNotFound} {
		_, err := RemoveServer(members, id)
		assert.ErrorIs(t, err, want, id)
	}
	for id, want := range map[string]error{"": nil, "s2": nil, "dead": api.ReasonNoQuorum, "new": api.ReasonNoQuorum, "s9": api.ReasonNotFound} {
		_, err := TransferLeadership(members, id)
		assert.ErrorIs(t, err, want, id)
	}
	_, err := RemoveServer(members[:1], "s1")
	assert.ErrorIs(t, err, api.ReasonNoQuorum)
}
