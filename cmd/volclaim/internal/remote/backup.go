package remote

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
)

// backupFile describes a backup that was read to its end.
type backupFile struct {
	api.AsOf
	Bytes  int64 `json:"bytes"`
	Claims int   `json:"claims"`
	Nodes  int   `json:"nodes"`
}

func describeBackup(snap *state.Snapshot, bytes int64) backupFile {
	counts, backup := query.Count(snap), backupFile{AsOf: report.AsOf(snap), Bytes: bytes}
	for _, n := range counts.Claims {
		backup.Claims += n
	}
	for _, n := range counts.Nodes {
		backup.Nodes += n
	}
	return backup
}

func (b backupFile) String() string {
	return fmt.Sprintf("the state at index %d, of %s, with %s and %s (%s)",
		b.Index, b.Time.Format(time.RFC3339), api.Count(b.Claims, "claim"), api.Count(b.Nodes, "node"), api.Size(b.Bytes))
}

// meter shows how much has been read, and stops when the command is interrupted.
type meter struct {
	session *session
	task    string
	from    io.Reader

	// total is zero if it is not known.
	done, total int64
}

func (m *meter) Read(data []byte) (int, error) {
	if err := m.session.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.from.Read(data)
	m.done += int64(n)
	progress := m.task + ": " + api.Size(m.done)
	if m.total > 0 {
		progress += " of " + api.Size(m.total)
	}
	m.session.out.Bar.Say(progress)
	return n, err
}

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Save the cluster's state in a new file", Args: cobra.ExactArgs(1),
		Long: `Backup saves the cluster's state, with every write that was acknowledged before, and
verifies it. The file holds the volumes' mount flags, so only its owner may read it.
It never replaces a file. "volclaim explain FILE" reads it, and "restore" puts it back.

With "-" for FILE, it writes to standard output. Check the exit status before you
rely on what it wrote.`,
	}
	return connected(cmd, func(r *session, args []string) error {
		if args[0] == "-" {
			return r.backUpToOutput()
		}
		file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return misuse("a backup needs a new file: %v", err)
		}
		saved, err := r.download(file)
		err = cmp.Or(err, file.Sync(), file.Close())
		if err != nil {
			_ = os.Remove(args[0]) // What is left if this fails has no valid checksum.
			return err
		}
		return answer(r, saved, nil, func() { r.out.Line("Saved %v in %q.", saved, args[0]) })
	})
}

func (r *session) backUpToOutput() error {
	if r.asJSON {
		return misuse("a backup on standard output does not go with --json")
	}
	saved, err := r.download(r.cmd.OutOrStdout())
	if err == nil {
		r.out.Bar.Clear()
		r.aside.Line("Wrote %v.", saved)
	}
	return err
}

func (r *session) download(file io.Writer) (backupFile, error) {
	body, err := r.client.Open(r.ctx, http.MethodGet, "backup", nil, nil)
	if err != nil {
		return backupFile{}, err
	}
	defer func() { _ = body.Close() }()
	source := &meter{session: r, task: "saving the backup", from: io.TeeReader(body, file)}
	snap, err := fsm.ReadSnapshot(bufio.NewReader(source))
	if err != nil {
		return backupFile{}, fmt.Errorf("no backup was saved: %w", err)
	}
	return describeBackup(snap, source.done), nil
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Replace the cluster's state with a backup, and enter maintenance", Args: cobra.ExactArgs(1),
		Long: `Restore replaces the state of the whole cluster with a backup. Send it to the leader.

Storage does not go back in time, so the cluster enters maintenance, in which nothing
is mounted or released. Each node then reports what it has mounted. "volclaim status"
lists what is still open, and "volclaim maintenance end" is refused until nothing is.`,
	}
	c := newConsent(cmd)
	return connected(cmd, func(r *session, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return misuse("%v", err)
		}
		defer func() { _ = file.Close() }()
		source := &meter{session: r, task: "verifying the backup", from: file}
		snap, err := fsm.ReadSnapshot(bufio.NewReader(source))
		if err != nil {
			return misuse("%q is not a whole backup: %v", args[0], err)
		}
		backup := describeBackup(snap, source.done)
		present, err := live.Get[api.Status](r.ctx, r.client, "status", nil)
		if err != nil {
			return err
		}
		preview := func(out *cli.Printer) {
			out.Line("The backup has %v.", backup)
			out.Line("The cluster is at index %d. All that it has recorded since the backup, %s ago, is lost.", present.Index, present.Age(backup.Time))
			out.Line("It enters maintenance, so nothing is mounted or released until you end that.")
		}
		if c.dryRun {
			return answer(r, backup, nil, func() { preview(r.out) })
		}
		r.out.Bar.Clear()
		if !c.yes {
			preview(r.aside)
		}
		why, err := r.confirm(c)
		if err != nil {
			return err
		}

		upload := &meter{session: r, task: "sending the backup", from: io.NewSectionReader(file, 0, math.MaxInt64), total: backup.Bytes}
		restored, err := live.Call[api.AsOf](r.ctx, r.client, http.MethodPost, "restore", url.Values{"why": {why}}, upload)
		if errors.Is(err, api.ReasonNotLeader) {
			err = fmt.Errorf(`%w; "volclaim cluster members" says which server leads`, err)
		}
		return answer(r, restored, err, func() {
			r.out.Line(`Restored. The cluster is in maintenance: "volclaim status" lists what keeps it open.`)
		})
	})
}
