package codec

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 7, time.UTC)

// derived lists the fields that are not stored, as loading a row fills them in again.
var derived = map[string]bool{
	"tables.Instance.plugin": true, "tables.Instance.room": true, "tables.Instance.segments": true, "tables.Site.LeftoverMounts": true,
}

func storedFields(typ reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(slices.Collect(typ.Fields()), func(f reflect.StructField) bool { return derived[typ.String()+"."+f.Name] })
}

// filler sets every field that it can reach, to values that differ wherever
// validation lets them.
type filler struct {
	serial  int
	placing bool // a plan cannot place what is stopped
}

func filled[T any]() *T {
	value := new(T)
	new(filler).fill(reflect.ValueOf(value).Elem(), "")
	return value
}

func (f *filler) fill(v reflect.Value, field string) {
	f.serial++
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(field != "Stop" || !f.placing)
	case reflect.Uint8: // an enumeration
		v.SetUint(1)
	case reflect.Uint32, reflect.Uint64:
		v.SetUint(uint64(f.serial))
	case reflect.Int, reflect.Int64:
		if v.SetInt(int64(f.serial) * int64(time.Second)); field == "Level" {
			v.SetInt(structs.FormatLevel)
		}
	case reflect.String:
		if v.SetString(f.text(v.Type())); field == "Namespace" {
			v.SetString(strings.TrimPrefix(v.String(), "/"))
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem(), field)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		f.fill(v.Index(0), field)
		f.fill(v.Index(1), field)
	case reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"k": f.text(nil)}).Convert(v.Type()))
	case reflect.Struct:
		f.placing = f.placing || v.Type() == reflect.TypeFor[structs.Plan]()
		for _, field := range storedFields(v.Type()) {
			f.fill(v.FieldByIndex(field.Index), field.Name)
		}
	default:
		panic(fmt.Sprintf("field %s is a %v, which the formats have not held before", field, v.Type()))
	}
}

func (f *filler) text(typ reflect.Type) string {
	switch typ {
	case reflect.TypeFor[structs.AccessMode]():
		return string(structs.MultiNodeSingleWriter)
	case reflect.TypeFor[structs.AllocationStatus]():
		return string(structs.AllocationRunning)
	case reflect.TypeFor[structs.Locality]():
		return string(structs.LocalityLocal)
	case reflect.TypeFor[structs.Call]():
		return string(structs.CallMount)
	}
	return fmt.Sprintf("/é%d", f.serial) // both a path and an ID
}

// fullCommands returns one command of each kind, with every field set.
func fullCommands() (all []structs.Command) {
	for _, kind := range command.Kinds() {
		v := reflect.New(kind.Type).Elem()
		new(filler).fill(v, "")
		all = append(all, wellFormed(v.Interface().(structs.Command))...)
	}
	return all
}

// wellFormed splits a command whose fields cannot all be set at once.
func wellFormed(full structs.Command) []structs.Command {
	switch c := full.(type) {
	case structs.DetachStray:
		byNode := c
		byNode.ExternalNodeID, c.Node = "", ""
		return []structs.Command{c, byNode}
	case structs.CreateVolume:
		c.Volume.ExternalID, c.Volume.Context, c.Volume.Bytes = "", nil, 0
		clone := c
		clone.FromSnapshot, c.FromVolume = structs.SnapshotKey{}, structs.VolumeKey{}
		return []structs.Command{c, clone}
	case structs.ModifyVolume:
		return []structs.Command{structs.ModifyVolume{Volume: c.Volume, Set: c.Set}, structs.ModifyVolume{Volume: c.Volume, Cancel: true}}
	case structs.AllowCreate:
		return []structs.Command{structs.AllowCreate{Volume: c.Volume, Decision: c.Decision}, structs.AllowCreate{Plugin: c.Plugin, Decision: c.Decision}}
	case structs.SetLabels:
		return []structs.Command{structs.SetLabels{Volume: c.Volume, Set: c.Set}, structs.SetLabels{Snapshot: c.Snapshot, Remove: c.Remove}, structs.SetLabels{Allocation: c.Allocation}}
	case structs.Deregister:
		forced := c
		forced.Decision, c.Force = nil, nil
		return []structs.Command{c, forced}
	case work.ResourceCheckpoint:
		c.Result.Call = structs.CallCreate
	}
	return []structs.Command{full}
}

// fullTables has one row in each table, with every field set.
func fullTables() *tables.Tables {
	tx := tables.New().Begin()
	tx.Meta = *filled[tables.Meta]()
	plugin, controller := filled[tables.Plugin](), filled[tables.Controller]()
	plugin.SnapshotControllers, controller.Plugin = nil, plugin.Spec.ID
	tx.PutPlugin(nil, plugin)
	tx.PutController(nil, controller)
	tx.PutResource(nil, filled[tables.Resource]())
	tx.PutFinding(nil, filled[tables.Finding]())
	tx.PutDeletion(nil, filled[tables.Deletion]())
	tx.PutNode(nil, filled[tables.Node]())
	tx.PutVolume(nil, filled[tables.Volume]())
	tx.PutAllocation(nil, filled[tables.Allocation]())
	tx.PutClaim(nil, filled[tables.Claim]())
	site := filled[tables.Site]()
	for _, m := range site.SnapshotMounts {
		site.LeftoverMounts = site.LeftoverMounts.With(m)
	}
	site.SnapshotMounts = nil
	tx.PutSite(nil, site)
	tx.PutVolumeClass(nil, filled[structs.Class]())
	tx.PutLabels(*filled[tables.LabelsKey](), *filled[structs.Labels]())
	return tx.Commit()
}

func rowsOf(t *tables.Tables) []any {
	var controllers []*tables.Controller
	for p := range t.Plugins().All {
		controllers = append(controllers, t.ControllersOf(p.Spec.ID).List()...)
	}
	return []any{
		t.Meta, t.Plugins().List(), controllers, t.Nodes().List(), t.Volumes().List(), t.Allocations().List(),
		t.Claims().List(), t.Sites().List(), t.Resources().List(), t.Findings().List(), t.Deletions().List(),
		t.VolumeClasses().List(), t.AllLabeled().List(),
	}
}

var integerKey = regexp.MustCompile(`^([1-9][0-9]*),keyasint,omitempty$`)

// keyFaults lists the fields under typ that lack an integer key of their own.
// The library would store the first under its name, and drop the second in silence.
func keyFaults(typ reflect.Type) (faults []string) {
	switch typ.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return keyFaults(typ.Elem())
	case reflect.Struct:
		taken := map[string]bool{}
		for _, field := range storedFields(typ) {
			switch key := integerKey.FindStringSubmatch(field.Tag.Get("cbor")); {
			case key == nil || !field.IsExported():
				faults = append(faults, field.Name+" has no key in "+typ.String())
			case taken[key[1]]:
				faults = append(faults, field.Name+" repeats a key in "+typ.String())
			default:
				taken[key[1]] = true
			}
			faults = append(faults, keyFaults(field.Type)...)
		}
	}
	return faults
}

func TestEveryFieldHasAKeyOfItsOwn(t *testing.T) {
	for _, k := range command.Kinds() {
		assert.Empty(t, keyFaults(k.Type))
	}
	for _, rows := range append(rowsOf(tables.New()), state.Outcome{}) {
		assert.Empty(t, keyFaults(reflect.TypeOf(rows)))
	}

	type careless struct {
		A int `cbor:"1,keyasint,omitempty"`
		B int `cbor:"1,keyasint,omitempty"`
		C int
	}
	assert.Equal(t, []string{"B repeats a key in codec.careless", "C has no key in codec.careless"}, keyFaults(reflect.TypeFor[[]*careless]()))
}

func TestEveryCommandSurvivesWithEveryField(t *testing.T) {
	for _, command := range fullCommands() {
		t.Run(reflect.TypeOf(command).Name(), func(t *testing.T) { requireRoundTrip(t, command) })
	}
}

func TestEveryRowSurvivesWithEveryField(t *testing.T) {
	want := fullTables()
	got, err := readBytes(snapshotOf(t, want))
	require.NoError(t, err)
	assert.Equal(t, rowsOf(want), rowsOf(got))
	assert.Equal(t, want.Counts, got.Counts)
}

func TestAnOutcomeSurvivesWithEveryField(t *testing.T) {
	want := filled[state.Outcome]()
	want.Refusal.Message = "cut in the middle of \xc3"
	data, err := EncodeOutcome(*want)
	require.NoError(t, err)
	got, err := DecodeOutcome(data)
	require.NoError(t, err)
	assert.Equal(t, *want, got)

	_, err = DecodeOutcome(data[:len(data)-1])
	assert.ErrorIs(t, err, ErrCorrupt)
}

func TestEveryCommandOfAHostSurvivesJSON(t *testing.T) {
	for _, c := range fullCommands() {
		data, err := json.Marshal(structs.CommandJSON{Command: c})
		if reflect.TypeOf(c).PkgPath() != reflect.TypeFor[structs.Plan]().PkgPath() {
			require.ErrorContains(t, err, "is not a command")
			continue
		}
		require.NoError(t, err)
		var got structs.CommandJSON
		require.NoError(t, json.Unmarshal(data, &got))
		assert.Equal(t, c, got.Command)
	}
}
