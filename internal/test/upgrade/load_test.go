package upgrade

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

// repeater runs a step again and again in the background, and counts them.
type repeater struct {
	steps  atomic.Int64
	paused sync.Mutex // whoever holds it keeps the next step from beginning
	finish func()     // returns once the present step is done
}

func (c *cluster) repeat(step func(n int) error) *repeater {
	wanted, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	r := &repeater{finish: func() { cancel(); running.Wait() }}
	running.Go(func() {
		for n := 0; wanted.Err() == nil; n++ {
			r.paused.Lock()
			err := step(n)
			r.paused.Unlock()
			if err != nil {
				assert.Error(c.t, c.t.Context().Err(), "the load failed: %v", err)
				return
			}
			r.steps.Add(1)
		}
	})
	c.t.Cleanup(r.finish)
	return r
}

// onAnyServer tries the servers in turn, since one may be stopped.
func (c *cluster) onAnyServer(try func(server string) error) (err error) {
	deadline := time.Now().Add(patience)
	for turn := 0; time.Now().Before(deadline) && c.t.Context().Err() == nil; turn++ {
		if err = try(servers[turn%len(servers)]); err == nil {
			return nil
		}
		time.Sleep(50 * time.Millisecond)
	}
	return errors.Join(err, c.t.Context().Err())
}

func (c *cluster) do(args ...string) error {
	return c.onAnyServer(func(server string) error {
		_, err := c.ask(server, args...)
		return err
	})
}

// place returns the path of an allocation's volume, once that is mounted.
func (c *cluster) place(allocation, node, volume string) (path string, _ error) {
	if err := c.do("allocation", "place", allocation, "--node", node, "--volume", volume); err != nil {
		return "", err
	}
	err := c.onAnyServer(func(server string) error {
		var claims api.List[structs.ClaimView]
		if err := c.read(server, &claims, "claim", "list", "--allocation", allocation); err != nil {
			return err
		}
		if len(claims.Items) != 1 || claims.Items[0].State != structs.ClaimMounted {
			return fmt.Errorf("%s is not mounted: %v", allocation, claims.Items)
		}
		path = claims.Items[0].TargetPath
		return nil
	})
	return path, err
}

// writeSteadily writes through one mount, and looks its path up anew for each line.
func (c *cluster) writeSteadily(mount string) *repeater {
	return c.repeat(func(n int) error {
		time.Sleep(10 * time.Millisecond)
		return appendLine(mount, n)
	})
}

// keepMoving takes a volume from node to node, and writes a line on each.
func (c *cluster) keepMoving(volume string) *repeater {
	return c.repeat(func(n int) error {
		allocation := fmt.Sprint(volume, "-", n)
		mount, err := c.place(allocation, nodes[n%len(nodes)], volume)
		if err != nil {
			return err
		}
		if err := appendLine(mount, n); err != nil {
			return err
		}
		return c.do("allocation", "end", allocation, "--yes", "--why", "it has written its line")
	})
}

func appendLine(mount string, n int) error {
	file, err := os.OpenFile(filepath.Join(mount, "lines"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, n)
	return errors.Join(err, file.Close())
}

// requireLines ends a writer, and wants all its lines on the volume's disk, in order.
func (c *cluster) requireLines(volume string, writer *repeater) {
	writer.finish()
	var volumes api.List[api.Volume]
	require.NoError(c.t, c.read(servers[0], &volumes, "volume", "list"))
	i := slices.IndexFunc(volumes.Items, func(v api.Volume) bool { return v.ID == volume })
	got, err := os.ReadFile(c.path("disks", volumes.Items[i].ExternalID, "lines"))
	require.NoError(c.t, err)
	var want strings.Builder
	for n := range writer.steps.Load() {
		fmt.Fprintln(&want, n)
	}
	require.Equal(c.t, want.String(), string(got))
}
