package report

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestLongWaitsThatEndByThemselvesAreNotStuck(t *testing.T) {
	for script, want := range map[string]api.Verdict{
		"fail create how=slow:15m\ncreate w from=v":         api.UnderWay,
		"create w topology=zone:a size=4\nrun\ndelete w":    api.UnderWay, // the zone is full
		"create w topology=zone:a size=4":                   api.Stuck,
		"fail create how=not-found\ncreate w from=v size=2": api.Stuck,
	} {
		c := volclaimtest.New(t, volclaimtest.Config{})
		c.Play("plugin p capacity=4\nnode n1 topology=zone:a\ncreate v topology=zone:a\nrun\n" + script)
		c.Wait(10 * time.Minute)
		view, _ := c.Snapshot().Volume(structs.VolumeKey{ID: "w"})
		assert.Equal(t, want, Provisioning(c.Snapshot(), *view.Provisioning), script)
	}
}
