package invariant_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/invariant"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

// change returns what damages the first row of a table.
func change[R any](first func(*tables.Txn) *R, put func(*tables.Txn, *R, *R), damage func(*R)) func(*tables.Txn) {
	return func(tx *tables.Txn) {
		old := first(tx)
		row := *old
		damage(&row)
		put(tx, old, &row)
	}
}

func claim(damage func(*tables.Claim)) func(*tables.Txn) {
	return change(func(tx *tables.Txn) *tables.Claim { return tx.Claims().First() }, (*tables.Txn).PutClaim, damage)
}

func site(damage func(*tables.Site)) func(*tables.Txn) {
	return change(func(tx *tables.Txn) *tables.Site { return tx.Sites().First() }, (*tables.Txn).PutSite, damage)
}

func resource(damage func(*tables.Resource)) func(*tables.Txn) {
	return change(func(tx *tables.Txn) *tables.Resource { return tx.Resources().First() }, (*tables.Txn).PutResource, damage)
}

func TestEachKindOfDamageIsFound(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1 max-volumes=2\ncreate db\nplace a1 node=n1 volumes=db\nrun")
	sound := tables.Of(c.Snapshot())
	require.NoError(t, invariant.Check(sound))

	for want, damage := range map[string]func(*tables.Txn){
		"has no volume":                  func(tx *tables.Txn) { tx.PutVolume(tx.Volumes().First(), nil) },
		"was not denormalized":           func(tx *tables.Txn) { tx.PutAllocation(tx.Allocations().First(), nil) },
		"without an attachment":          func(tx *tables.Txn) { tx.PutSite(tx.Sites().First(), nil) },
		"is attached for no claim":       func(tx *tables.Txn) { tx.PutClaim(tx.Claims().First(), nil) },
		"never had its plugin":           claim(func(c *tables.Claim) { c.Site.Plugin = "other" }),
		"its node and capability":        claim(func(c *tables.Claim) { c.Capability.Block = true }),
		"is being torn down":             site(func(s *tables.Site) { s.Phase = tables.TearingDown }),
		"but not attached and staged":    site(func(s *tables.Site) { s.Stage.Doubt() }),
		"wrongly marked":                 site(func(s *tables.Site) { s.Unfinished = true }),
		"a detach intended before":       site(func(s *tables.Site) { s.Attach.Intent = tables.Down }),
		"as another disk":                resource(func(r *tables.Resource) { r.ExternalID = "other" }),
		"a status that differs":          resource(func(r *tables.Resource) { r.Deleting = true }),
		"a delete intended while it has": resource(func(r *tables.Resource) { r.Step.Intent = tables.Down }),
		"against its access mode": func(tx *tables.Txn) {
			second := *tx.Claims().First()
			second.Key.Generation++
			tx.PutClaim(nil, &second)
		},
		"is on its way out with a claim": func(tx *tables.Txn) {
			v := tx.Volumes().First()
			tx.PutVolume(v, &tables.Volume{Spec: v.Spec, Status: structs.VolumeDeleting})
		},
		"counts 7 held": func(tx *tables.Txn) {
			old := tx.Node("n1")
			n := *old
			n.Instances = []tables.Instance{old.Instances[0]}
			n.Instances[0].Held = 7
			tx.PutNode(old, &n)
		},
	} {
		tx := sound.Begin()
		damage(tx)
		assert.ErrorContains(t, invariant.Check(tx.Commit()), want)
	}
}
