package remote

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/structs"
)

// specFlags are the flags that specify a volume, whether it is registered or created.
type specFlags struct {
	volume            structs.Volume
	modes, topologies []string
	block             bool
}

func newSpecFlags(cmd *cobra.Command) *specFlags {
	s, flags := new(specFlags), cmd.Flags()
	flags.StringVar(&s.volume.Plugin, "plugin", "", "the `PLUGIN` that has the disk")
	flags.StringArrayVar(&s.modes, "mode", nil, "allow the access `MODE`, also as CSI or Kubernetes spells it; may be repeated (default single-node-writer)")
	flags.BoolVar(&s.block, "block", false, "use it as a raw block device")
	flags.StringVar(&s.volume.FSType, "fs-type", "", "the `TYPE` of its file system")
	flags.StringArrayVar((*[]string)(&s.volume.MountFlags), "mount-flag", nil, "mount it with `FLAG`; may be repeated")
	flags.StringArrayVar(&s.topologies, "topology", nil, "only nodes with all of `KEY=VALUE,...` reach it; repeat it for alternatives")
	flags.StringVar(&s.volume.SecretRef, "secret-ref", "", "the `NAME` of its secrets, never a secret itself")
	var modes []string
	for _, mode := range structs.AccessModes() {
		modes = append(modes, string(mode))
	}
	_ = cmd.RegisterFlagCompletionFunc("mode", cobra.FixedCompletions(modes, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return s
}

func (s *specFlags) spec(name string) (structs.Volume, error) {
	v, key := s.volume, keyOf(name)
	v.Namespace, v.ID = key.Namespace, key.ID
	modes := s.modes
	if len(modes) == 0 && s.block {
		modes = []string{string(structs.SingleNodeWriter)}
	}
	for _, mode := range modes {
		v.Capabilities = append(v.Capabilities, structs.Capability{Mode: scenario.AccessMode(mode), Block: s.block})
	}
	for _, segments := range s.topologies {
		topology, err := parsePairs("--topology", strings.Split(segments, ","))
		if err != nil {
			return v, err
		}
		v.Topologies = append(v.Topologies, topology)
	}
	return v, nil
}

// parsePairs reads KEY=VALUE pairs. Its error does not repeat one, which may be a secret.
func parsePairs(flag string, pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, misuse("%s takes KEY=VALUE", flag)
		}
		if _, twice := values[key]; twice {
			return nil, misuse("%s has the key %q twice", flag, key)
		}
		values[key] = value
	}
	return values, nil
}

var sizePattern = regexp.MustCompile(`^(\d{1,19}(?:\.\d{1,9})?) ?(?:([KMGTP])(I?))?B?$`)

// parseSize reads a size as Kubernetes does: 1G is 1000³ bytes, and 1Gi is 1024³. No text is zero.
func parseSize(text string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	parts := sizePattern.FindStringSubmatch(strings.ToUpper(text))
	if parts == nil {
		return 0, misuse("%q is not a size, such as 10GiB or 500MB", text)
	}
	size, _ := new(big.Rat).SetString(parts[1])
	unit := big.NewRat(1000, 1)
	if parts[3] != "" {
		unit = big.NewRat(1024, 1)
	}
	for range strings.Index(" KMGTP", parts[2]) {
		size.Mul(size, unit)
	}
	bytes := new(big.Int).Quo(size.Num(), size.Denom())
	if !bytes.IsInt64() {
		return 0, misuse("the size %q is too large", text)
	}
	return bytes.Int64(), nil
}

func newVolumeRegisterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "register VOLUME --plugin=PLUGIN --external-id=ID", Args: cobra.ExactArgs(1),
		Short: "Add a volume for a disk that exists, or replace its whole specification",
	}
	s := newSpecFlags(cmd)
	cmd.Flags().StringVar(&s.volume.ExternalID, "external-id", "", "the disk's `ID` in storage")
	pairs := cmd.Flags().StringArray("context", nil, "pass `KEY=VALUE` to the plugin at each call; may be repeated")
	size := cmd.Flags().String("size", "", "the disk has `SIZE`, such as 10GiB, which expanding or copying it needs to know")
	cmd.MarkFlagsOneRequired("plugin")
	cmd.MarkFlagsOneRequired("external-id")
	return changing(labeling(cmd), func(args []string) (structs.Command, error) {
		v, err := s.spec(args[0])
		if err != nil {
			return nil, err
		}
		v.Bytes, err = parseSize(*size)
		if err != nil {
			return nil, err
		}
		v.Context, err = parsePairs("--context", *pairs)
		return structs.Register(v), err
	})
}

func newVolumeCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create VOLUME --plugin=PLUGIN|--class=CLASS", Short: "Make a disk in storage, and add it as a volume", Args: cobra.ExactArgs(1),
		Example: `  volclaim volume create db --plugin=disks --size=10GiB
  volclaim volume create db-copy --plugin=disks --from-snapshot=db-monday`,
	}
	s, flags := newSpecFlags(cmd), cmd.Flags()
	size := flags.String("size", "", "make it at least `SIZE`, such as 10GiB")
	maxSize := flags.String("max-size", "", "make it at most `SIZE`")
	pairs := flags.StringArray("parameter", nil, "pass `KEY=VALUE` to the plugin; may be repeated")
	mutable := flags.StringArray("set", nil, "give it the mutable parameter `KEY=VALUE`, which \"volume modify\" can change; may be repeated")
	fromVolume := flags.String("from-volume", "", "make it a clone of `VOLUME`")
	fromSnapshot := flags.String("from-snapshot", "", "fill it from `SNAPSHOT`")
	onFirstClaim := flags.Bool("on-first-claim", false, "make the disk only when it is claimed, where that node can reach it")
	class := flags.String("class", "", "take from `CLASS` what is not given here")
	cmd.MarkFlagsOneRequired("plugin", "class")
	cmd.MarkFlagsMutuallyExclusive("from-volume", "from-snapshot")
	return provisioning(labeling(cmd), query.KindVolume, func(args []string) (structs.Command, error) {
		c := structs.CreateVolume{OnFirstClaim: *onFirstClaim, Class: *class}
		if *fromVolume != "" {
			c.FromVolume = keyOf(*fromVolume)
		}
		if *fromSnapshot != "" {
			c.FromSnapshot = structs.SnapshotKey(keyOf(*fromSnapshot))
		}
		var errs [5]error
		c.Volume, errs[0] = s.spec(args[0])
		c.Bytes, errs[1] = parseSize(*size)
		c.MaxBytes, errs[2] = parseSize(*maxSize)
		c.Parameters, errs[3] = parsePairs("--parameter", *pairs)
		c.MutableParameters, errs[4] = parsePairs("--set", *mutable)
		return c, cmp.Or(errs[:]...)
	})
}

func newVolumeExpandCommand() *cobra.Command {
	cmd := naming(query.KindVolume, "expand VOLUME --size=SIZE", "Grow a volume")
	size := cmd.Flags().String("size", "", "grow it to at least `SIZE`, such as 20GiB")
	notLarger := cmd.Flags().Bool("not-larger", false, "vouch that the disk is no larger than that, where its size is unknown")
	cmd.MarkFlagsOneRequired("size")
	return provisioning(cmd, query.KindVolume, func(args []string) (structs.Command, error) {
		bytes, err := parseSize(*size)
		c := structs.ExpandVolume{Volume: keyOf(args[0]), Bytes: bytes}
		if *notLarger {
			c.Decision = new(structs.Decision)
		}
		return c, err
	})
}

func newVolumeModifyCommand() *cobra.Command {
	cmd := naming(query.KindVolume, "modify VOLUME --set=KEY=VALUE", "Change a disk's mutable parameters, such as its speed")
	cmd.Example = "  volclaim volume modify db --set iops=6000 --set throughput=250"
	pairs := cmd.Flags().StringArray("set", nil, "ask the plugin for `KEY=VALUE`; may be repeated")
	cancel := cmd.Flags().Bool("cancel", false, "give up the change that storage has yet to make")
	cmd.MarkFlagsOneRequired("set", "cancel")
	cmd.MarkFlagsMutuallyExclusive("set", "cancel")
	return provisioning(cmd, query.KindVolume, func(args []string) (structs.Command, error) {
		set, err := parsePairs("--set", *pairs)
		return structs.ModifyVolume{Volume: keyOf(args[0]), Set: set, Cancel: *cancel}, err
	})
}

func newVolumeDeleteCommand() *cobra.Command {
	cmd := naming(query.KindVolume, "delete VOLUME", "Destroy a volume's disk and its data")
	registered := cmd.Flags().Bool("registered", false, "delete it although volclaim did not create it")
	gone := cmd.Flags().Bool("gone", false, "vouch that storage has no such disk, so that no call has to succeed")
	return provisioning(cmd, query.KindVolume, func(args []string) (structs.Command, error) {
		return structs.DeleteVolume{Volume: keyOf(args[0]), Registered: *registered, Gone: *gone}, nil
	})
}

func newSnapshotCommand() *cobra.Command {
	create := &cobra.Command{Use: "create SNAPSHOT --volume=VOLUME", Short: "Take a snapshot of a volume", Args: cobra.ExactArgs(1)}
	volume := create.Flags().String("volume", "", "take it of `VOLUME`")
	pairs := create.Flags().StringArray("parameter", nil, "pass `KEY=VALUE` to the plugin; may be repeated")
	secretRef := create.Flags().String("secret-ref", "", "the `NAME` of its secrets, if not the volume's")
	create.MarkFlagsOneRequired("volume")

	remove := naming(query.KindSnapshot, "delete SNAPSHOT", "Destroy a snapshot")
	gone := remove.Flags().Bool("gone", false, "vouch that storage has no such snapshot, so that no call has to succeed")

	return noun("snapshot", "List, take, register and delete snapshots of volumes",
		newSnapshotListCommand(), newSnapshotRegisterCommand(), newLabelCommand(query.KindSnapshot),
		provisioning(labeling(create), query.KindSnapshot, func(args []string) (structs.Command, error) {
			parameters, err := parsePairs("--parameter", *pairs)
			return structs.CreateSnapshot{
				Snapshot: structs.SnapshotKey(keyOf(args[0])), Volume: keyOf(*volume), Parameters: parameters, SecretRef: *secretRef,
			}, err
		}),
		provisioning(remove, query.KindSnapshot, func(args []string) (structs.Command, error) {
			return structs.DeleteSnapshot{Snapshot: structs.SnapshotKey(keyOf(args[0])), Gone: *gone}, nil
		}),
	)
}

// provisioning is [changing] for a verb that then waits until storage has done its part.
func provisioning(cmd *cobra.Command, kind query.Kind, build func(args []string) (structs.Command, error)) *cobra.Command {
	c := newConsent(cmd).addAsOf(cmd)
	wait := cmd.Flags().Duration("wait", 10*time.Minute, "wait up to `DURATION` for storage; with 0, return once the request is recorded")
	return connected(cmd, func(r *session, args []string) error {
		command, err := build(args)
		if err != nil {
			return err
		}
		result, sent, err := r.sendOne(c, command)
		if err != nil || !sent {
			return err
		}
		outcome := "storage follows"
		if *wait > 0 {
			outcome, err = r.awaitStorage(kind, keyOf(args[0]), *wait)
		}
		if err != nil {
			return err
		}
		return r.answerWith(kind, keyOf(args[0]), result, applied(result)+"; "+outcome)
	})
}

// answerWith prints a sentence or, with --json, the result and the volume or the snapshot that it is about.
func (r *session) answerWith(kind query.Kind, key structs.VolumeKey, result structs.Result, sentence string) error {
	if !r.asJSON {
		r.out.Line("%s.", sentence)
		return nil
	}
	found, err := live.Get[api.Item[json.RawMessage]](r.ctx, r.client, string(kind), keyQuery(key))
	if errors.Is(err, api.ReasonNotFound) {
		err = nil
	}
	return answer(r, provisioned{result, found.Item}, err, nil)
}

// provisioned is the JSON of a provisioning command.
type provisioned struct {
	structs.Result

	// Item is the volume or the snapshot as it is now, or null once it is gone.
	Item json.RawMessage `json:"item"`
}

// awaitStorage waits until a volume or a snapshot needs no more calls, and says how it ended up.
func (r *session) awaitStorage(kind query.Kind, key structs.VolumeKey, limit time.Duration) (string, error) {
	params, began := keyQuery(key), time.Now()
	for {
		at, p, err := r.readProvisioning(kind, params)
		switch {
		case errors.Is(err, api.ReasonNotFound):
			return fmt.Sprintf("%s %q is gone", kind, key), nil
		case err != nil:
			return "", fmt.Errorf("the request is recorded and goes on, but following it failed: %w", err)
		case p.AwaitsClaim:
			return fmt.Sprintf("the disk of %s %q is made on its first claim", kind, key), nil
		case p.Step == structs.CallNodeExpand && p.AwaitsWriter:
			return fmt.Sprintf("the disk of %s %q has %s, and its file system grows at the next writable mount", kind, key, api.Size(p.Bytes)), nil
		case p.Step == "" && p.Blocker == nil:
			return strings.TrimSuffix(fmt.Sprintf("%s %q is ready, with %s", kind, key, api.Size(p.Bytes)), ", with "), nil
		case time.Since(began) >= limit:
			return "", fmt.Errorf("the request is recorded and goes on, but after %v the %s is not done: %v", limit, p.Step, p.Blocker)
		}
		progress := fmt.Sprintf("%s: %s", p.Step, time.Since(began).Round(time.Second))
		if root := p.Blocker.Root(); root != nil {
			progress += fmt.Sprintf(", waits for %s %s", root.Obstacle, root.LastError)
		}
		r.out.Bar.Say(progress)
		params.Set("after", fmt.Sprint(at.Index))
		params.Set("wait", "500ms")
	}
}

func (r *session) readProvisioning(kind query.Kind, params url.Values) (api.AsOf, structs.ProvisioningView, error) {
	if kind == query.KindSnapshot {
		found, err := live.Get[api.Item[structs.SnapshotView]](r.ctx, r.client, "snapshot", params)
		return found.AsOf, found.Item.ProvisioningView, err
	}
	found, err := live.Get[api.Item[api.Volume]](r.ctx, r.client, "volume", params)
	if found.Item.Provisioning == nil {
		return found.AsOf, structs.ProvisioningView{}, err
	}
	return found.AsOf, *found.Item.Provisioning, err
}
