package scenario

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/sim/rig"
)

const sample = `# a comment
plugin ebs stage=no
node n1 topology=zone:a
volume Db modes=single-node-writer,multi-node-multi-writer
place a1 node=n1 volumes=Db read-only # another
fail mount times=1 how=slow:5s
wait 1m
place a2 node=n1 volumes=Db => in-use
expect claim a1 Db mounted
`

func play(t *testing.T, text string) (events string, err error) {
	t.Helper()
	s, err := Parse("test", []byte(text))
	require.NoError(t, err)
	r := rig.New(rig.Config{Log: func(at time.Duration, event string) { events += at.String() + " " + event + "\n" }})
	defer r.Close()
	err = s.Play(r, nil)
	return events, err
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want, err := play(t, sample)
	require.NoError(t, err)
	require.Contains(t, want, `5s mount "default/Db"`)
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(sample, "\n", "\r"),
		"byte-order mark":  "\ufeff" + strings.TrimPrefix(sample, "# a comment\n"),
		"UTF-16LE":         inUTF16(binary.LittleEndian, sample),
		"UTF-16BE":         inUTF16(binary.BigEndian, sample),
		"tabs":             strings.ReplaceAll(sample, " ", "\t"),
		"no-break spaces":  strings.ReplaceAll(sample, " ", "\u00a0"),
		"loose spaces":     strings.NewReplacer("\n", "  \n  ", ",", ", ", " => ", "=>").Replace(sample),
		"no final newline": strings.TrimSpace(sample),
		"capitals":         strings.NewReplacer("EBS", "ebs", "N1", "n1", "DB", "Db", "A1", "a1", "A2", "a2").Replace(strings.ToUpper(sample)),
	} {
		got, err := play(t, text)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestMalformedLines(t *testing.T) {
	for line, want := range map[string]string{
		"plcae a1":                             `unknown statement "plcae"; did you mean "place"?`,
		"expect clam a1 db past":               `unknown expectation "clam"; did you mean "claim"?`,
		"expect":                               "the expectation is missing",
		"node n1 max-volume=3":                 `unknown option "max-volume"; did you mean "max-volumes"?`,
		"run now":                              `unexpected "now"`,
		"place node=n1 volumes=db":             "ALLOCATION is missing",
		"place a1 volumes=db":                  "node= is missing",
		"place a1 node = n1":                   "node needs a value",
		"place a1 node=n1 node=n2":             "node is given twice",
		"place a1 node=n1 volumes=a,,b":        "has an empty item",
		"place a1 node=n volumes=a read-only=": "read-only takes no value",
		"volume db modes=single-node-writter":  `did you mean "single-node-writer"?`,
		"volume db topology=zone":              "key:value pairs",
		"node n1 max-volumes=-1":               "whole number",
		"plugin p attach=nope":                 "want one of yes, no, true, false",
		"plugin p attach=flase":                `did you mean "false"?`,
		"volume db modes=shared":               "want one of single-node-reader-only, ",
		"node caf\xe9":                         "not valid UTF-8",
		"\x1b[32mrun\x1b[0m":                   "color codes",
		"fail attach never optional":           "not both",
		"create v from=a snapshot=b":           "not both",
		"detach-stray v":                       "give node= or machine=",
		"maintenance start":                    "want one of on, off",
		"expand v size=1.5":                    "whole number",
		"wait 5":                               "must be a duration",
		"wait -5s":                             "must be a duration",
		"wait":                                 "DURATION is missing",
		"fail atach":                           `did you mean "attach"?`,
		"fail attach how=slow":                 "slow needs a delay",
		"fail attach how=hang:1s":              "hang takes no delay",
		"fail attach times=0":                  "one or more",
		"fail commit node=n1":                  "no volume or node",
		"gc a1 => inuse":                       `did you mean "in-use"?`,
		"run => in-use":                        "cannot be refused",
		"=> in-use":                            "the statement is missing",
		"expect entries":                       "give count=",
		"expect entries count=1 max=2":         "give count=",
		"expect entries min=3 max=2":           "min is more than max",
		"expect volume db gone live=0":         "no other option",
		"\x1b[2Jboom":                          `"\x1b[2Jboom"`,
		strings.Repeat("x", maxLineBytes+1):    "over the limit",
	} {
		_, err := Parse("f", []byte("run\n"+line))
		require.ErrorContains(t, err, want)
		assert.True(t, strings.HasPrefix(err.Error(), "f:2: "), err.Error())
	}
}

func TestMalformedFiles(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":                        "f:1: the file has no statement",
		"r\x00u\x00n\x00":                    "save it as UTF-8",
		"a\nrun\nb":                          "f:3:",
		strings.Repeat("a\n", 1000):          "f: and more",
		strings.Repeat("\n", MaxFileBytes+1): "over the limit",
	} {
		_, err := Parse("f", []byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryExpectationCanFail(t *testing.T) {
	for line, want := range map[string]string{
		"expect claim a1 Db gone":                      "wanted gone, found mounted",
		"expect volume Db live=0":                      "wanted live=0, found 1",
		"expect volume Db past=1":                      "wanted past=1, found 0",
		"expect volume Db mode=none":                   "wanted mode=none, found single-node-writer",
		"expect volume Db gone":                        "found it registered",
		"expect volume db live=0":                      `the nearest known name is "Db"`,
		"expect attached Db n1,n2":                     `wanted it attached to "n1,n2", found "n1"`,
		"expect mounts Db 0":                           "wanted 0 mounts, found 1",
		"expect mounts db 0":                           "never registered",
		"expect calls mount min=2":                     "wanted at least 2 calls, found 1",
		"expect calls any node=n2 count=1":             `node "n2" was never registered; the nearest known name is "n1"`,
		"expect calls detach node=n1 count=1":          "wanted 1 calls, found 0",
		"expect entries max=1":                         "wanted 0 to 1 entries, found 6",
		"expect verdict node=n1 volumes=Db is=waiting": "wanted waiting, found infeasible",
		"expect blocked a1 Db by=claim":                "found none",
		"expect explain Db contains=node n9":           `wanted "node n9" in the explanation`,
		"expect plugin ebs nodes=2":                    "wanted nodes=2, found 1",
		"expect plugin ebs controllers=0":              "wanted controllers=0, found 1",
		"deregister Db":                                "wanted it accepted, found it refused as in-use",
		"deregister Db => invalid":                     "wanted it refused as invalid, found it refused as in-use",
		"pause Db => invalid":                          "wanted it refused as invalid, found it accepted",
	} {
		_, err := play(t, sample+line)
		require.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "test:10: "+line)
	}
}

func TestNameThatWasNeverUsedFails(t *testing.T) {
	for line, nearest := range map[string]string{
		"gc a11":                                  "a1",
		"unpublish a11 Db":                        "a1",
		"expect claim a11 Db gone":                "a1",
		"expect claim other/a1 Db gone":           "a1",
		"expect claim a1 db gone":                 "Db",
		"expect volume ns/Db gone":                "Db",
		"expect calls any volume=D count=0":       "Db",
		"expect calls any node=m1 count=0":        "n1",
		"expect plugin efs gone":                  "ebs",
		"deregister dB":                           "Db",
		"node-gc n2":                              "n1",
		"plugin-stop ebs node=n2":                 "n1",
		"place b node=n1 volumes=Db replaces=a11": "a1",
	} {
		_, err := play(t, sample+line)
		assert.ErrorContains(t, err, `the nearest known name is "`+nearest+`"`, line)
	}
	_, err := play(t, "plugin p\nvolume caf\u00e9\nexpect volume cafe\u0301 gone")
	require.ErrorContains(t, err, "accents are encoded")
	_, err = play(t, sample+"expect claim a2 Db gone\nexpect claim default/a1 default/Db mounted\npause other => volume-not-found")
	assert.NoError(t, err, "a refused name is known, and a refusal may name anything")
}

func TestFaultThatTestsNothing(t *testing.T) {
	for faults, want := range map[string]string{
		"fail attach":                 "",
		"fail commit times=1":         "",
		"fail detach optional":        "",
		"fail attach optional":        "",
		"fail detach never":           "",
		"fail detach":                 "f:1: fail detach: the fault never fired",
		"fail attach\nheal":           "f:1: fail attach: the fault never fired",
		"fail attach\nfail attach":    "f:2: fail attach: the fault never fired",
		"fail attach node=n11":        `the nearest known name is "n1"`,
		"fail attach volume=vv never": `the nearest known name is "v"`,
		"fail attach never":           "f:1: fail attach never: the fault was meant never to fire",
	} {
		s, err := Parse("f", []byte(faults+"\nplugin p\nnode n1\nvolume v\nplace a node=n1 volumes=v\nrun"))
		require.NoError(t, err)
		r := rig.New(rig.Config{})
		err = errors.Join(s.Play(r, nil), errors.Join(r.Unfired()...))
		r.Close()
		if want == "" {
			assert.NoError(t, err, faults)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestOtherSpellings(t *testing.T) {
	for spelling, mode := range map[string]string{
		"MULTI_NODE_SINGLE_WRITER": "multi-node-single-writer",
		"ReadWriteOncePod":         "single-node-single-writer",
		"ReadWriteOnce":            "single-node-multi-writer",
		"ReadOnlyMany":             "multi-node-reader-only",
		"RWX":                      "multi-node-multi-writer",
	} {
		_, err := play(t, "plugin p attach=on stage=off\nplugin p attach=False stage=true\nnode n\nvolume v modes="+spelling+"\nplace a node=n volumes=v\nrun\n"+
			"expect calls attach count=0\nexpect calls stage count=1\nexpect volume v mode="+mode)
		assert.NoError(t, err, spelling)
	}
}

func TestStoredStateKeepsFailingUntilHealed(t *testing.T) {
	playOn := func(r *rig.Rig, text string) {
		s, err := Parse("f", []byte(text))
		require.NoError(t, err)
		require.NoError(t, s.Play(r, nil))
	}
	first := rig.New(rig.Config{})
	defer first.Close()
	playOn(first, sample+"fail detach how=denied\ngc a1\nwait 1m")

	second := rig.New(rig.Config{State: first.Snapshot(), KeepFailing: true})
	defer second.Close()
	playOn(second, "wait 1h\nexpect blocked a1 Db by=call-failing\nexpect explain Db contains=permission denied\nheal\nwait 10m\nexpect claim a1 Db gone")
}

func TestTimelineIsTextAndSumsUpRepeats(t *testing.T) {
	s, err := Parse("f", []byte("plugin p\nnode n\x1b[2J\nvolume v\nfail attach\nplace a node=n\x1b[2J volumes=v\nwait 1h"))
	require.NoError(t, err)
	var text strings.Builder
	timeline := NewTimeline(&text)
	r := rig.New(rig.Config{Log: timeline.Event})
	defer r.Close()
	require.NoError(t, s.Play(r, timeline))
	assert.NotContains(t, text.String(), "\x1b")
	assert.Equal(t, shownRepeats+1, strings.Count(text.String(), "the backend refuses"))
	assert.Contains(t, text.String(), "more like this")
}

// FuzzScenario parses any text, and plays whatever parses and is brief.
func FuzzScenario(f *testing.F) {
	paths, err := filepath.Glob("../../../volclaimtest/testdata/scenarios/*/*.scenario")
	require.NoError(f, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Parse("f", data)
		if err != nil {
			require.NotContains(t, err.Error(), "\x1b")
			return
		}
		r := rig.New(rig.Config{})
		defer r.Close()
		for _, statement := range s.statements[:min(len(s.statements), 100)] {
			if strings.HasPrefix(strings.ToLower(statement.text), "wait") {
				statement.do = wait(5 * time.Minute)
			}
			_ = statement.Play(r) // an expectation may fail, and a fault may break the host's duties
			require.NoError(t, r.Snapshot().Verify())
		}
	})
}
