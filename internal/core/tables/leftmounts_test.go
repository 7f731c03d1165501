package tables

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

func TestLeftMountsAgreeWithASlice(t *testing.T) {
	type version struct {
		mounts *LeftMounts
		want   []LeftMount
	}
	steps := []Step{{Progress: Done}, {Progress: Done}, {Progress: Maybe}, {Progress: Done, Intent: Down}, {Progress: Done, Vouched: true}, {}}
	random, versions, mostShared := rand.New(rand.NewPCG(1, 1)), []*version{{}}, 0
	for serial := range uint64(2000) {
		old := versions[len(versions)-1]
		v, step := &version{old.mounts.clone(), slices.Clone(old.want)}, steps[random.IntN(len(steps))]
		switch action := random.IntN(8); {
		case len(v.want) == 0 || action == 0 && len(v.want) < 20:
			for i := range uint64(4) {
				m := LeftMount{Claim: structs.ClaimKey{Generation: 4*serial + i}, Mount: Step{Progress: Done}}
				v.mounts = v.mounts.With(m)
				v.want = append(v.want, m)
			}
		case action < 4:
			v.mounts.DropUndone()
			v.want = slices.DeleteFunc(v.want, func(m LeftMount) bool { return !m.Mount.MayExist() })
		default:
			i := random.IntN(len(v.want))
			v.mounts.Edit(v.want[i].Claim).Mount, v.want[i].Mount = step, step
		}
		require.Equal(t, slices.Equal(old.want, v.want), old.mounts.equal(v.mounts))
		for _, m := range v.want[len(v.mounts.Stirred()):] {
			require.True(t, m.atRest())
		}
		versions, mostShared = append(versions, v), max(mostShared, len(v.mounts.shared))
	}
	for _, v := range versions {
		require.True(t, slices.Equal(v.want, slices.Collect(v.mounts.All)))
	}
	assert.Greater(t, mostShared, 3)
}

func TestAClaimThatIsSetAsideReturnsToItsPlaceInLine(t *testing.T) {
	at := NodePlugin{Node: NodeRef{ID: "n1"}, Plugin: "p"}
	claim := func(volume string, generation uint64) *Claim {
		key := structs.ClaimKey{Volume: structs.VolumeKey{Namespace: "default", ID: volume}, Allocation: "a", Generation: generation}
		return &Claim{Key: key, Node: at.Node, Site: SiteKey{Plugin: at.Plugin}}
	}
	tx, started, first, second := New().Begin(), claim("db", 1), claim("db", 2), claim("logs", 3)
	started.TargetPath = "/db"
	for _, c := range []*Claim{started, first, second} {
		tx.PutClaim(nil, c)
	}
	tx.SetAside(first)
	assert.Equal(t, []*Claim{second}, slices.Collect(tx.WaitingForSlots(at)))
	tx.PutClaim(started, nil)
	assert.Equal(t, []*Claim{first, second}, slices.Collect(tx.WaitingForSlots(at)))
}
