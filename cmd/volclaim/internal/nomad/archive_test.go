package nomad

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/nomad/nomadtest"
)

func pack(t testing.TB, files ...nomadtest.File) []byte {
	return nomadtest.Gzip(t, nomadtest.Tar(t, files...))
}

func TestRepackedArchivesReadAlike(t *testing.T) {
	files := nomadtest.Files(nomadtest.State(t, healthy().records()...))
	want := read(t, healthy().records()...)
	for name, file := range map[string][]byte{
		"gunzipped": nomadtest.Tar(t, files...),
		"repacked": pack(t, files[2], nomadtest.File{Name: "._state.bin", Content: []byte("x")},
			nomadtest.File{Name: "./state.bin", Content: files[1].Content}, files[0]),
	} {
		assert.True(t, recognized(file), name)
		got, err := Read(t.Context(), bytes.NewReader(file))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
	for _, head := range []string{"", "volclaim snapshot\n", "\x00\x00\x00\x00{", "hello"} {
		assert.False(t, recognized([]byte(head)), "%q", head)
	}
}

func TestJSONIsTurnedAway(t *testing.T) {
	for _, dump := range []string{`{"CSIVolumes":[]}`, "\r\n [{}]", "\xef\xbb\xbf{}", "\xff\xfe{\x00}\x00", "\xfe\xff\x00{\x00}"} {
		for _, file := range [][]byte{[]byte(dump), nomadtest.Gzip(t, []byte(dump))} {
			assert.True(t, recognized(file), "%q", dump)
			_, err := Read(t.Context(), bytes.NewReader(file))
			assert.ErrorIs(t, err, ErrJSON, "%q", dump)
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	state := nomadtest.State(t, healthy().records()...)
	files := nomadtest.Files(state)
	meta, stateBin, sums := files[0], files[1], files[2]
	with := func(f nomadtest.File, old, with string) nomadtest.File {
		return nomadtest.File{Name: f.Name, Content: bytes.Replace(f.Content, []byte(old), []byte(with), 1)}
	}
	badTrailer := pack(t, files...)
	badTrailer[len(badTrailer)-5] ^= 1

	for want, file := range map[string][]byte{
		"bad checksum: its state.bin":   pack(t, meta, with(stateBin, "disk-1", "disk-2"), sums),
		"bad checksum: its meta.json":   pack(t, with(meta, "42", "43"), stateBin, sums),
		"its state.bin is not the one":  pack(t, meta, stateBin, with(sums, "state.bin", "other.bin")),
		"gzip: invalid checksum":        badTrailer,
		"holds no SHA256SUMS":           pack(t, meta, stateBin),
		"holds no state.bin":            pack(t, meta, sums),
		"state.bin twice":               pack(t, meta, stateBin, stateBin, sums),
		"meta.json is damaged":          pack(t, with(meta, "{", "<"), stateBin, sums),
		"no tar archive":                nomadtest.Gzip(t, []byte("volclaim snapshot\n")),
		"unpack it first":               nomadtest.Gzip(t, bytes.Repeat([]byte("volclaim snapshot\n"), 100)),
		"it ends inside a record":       pack(t, nomadtest.Files(append(slices.Clone(state), nomadtest.Volume))...),
		"begins no value":               pack(t, nomadtest.Files(append(slices.Clone(state), 99, 0xc1))...),
		"a string stands where a map":   nomadtest.Snapshot(t, nomadtest.Record{Type: nomadtest.Volume, Value: "hunter2"}),
		"an array stands where a strin": nomadtest.Snapshot(t, nomadtest.Record{Type: nomadtest.Node, Value: fields{"ID": []string{"hunter2"}}}),
	} {
		_, err := Read(t.Context(), bytes.NewReader(file))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}

	whole := pack(t, files...)
	for size := 2; size < len(whole); size++ {
		_, err := Read(t.Context(), bytes.NewReader(whole[:size]))
		require.ErrorContains(t, err, "cut short", "at %d of %d bytes", size, len(whole))
	}
}

func TestCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Read(ctx, bytes.NewReader(nomadtest.Snapshot(t)))
	assert.Equal(t, context.Canceled, err)
}

// inflated returns a file whose state.bin is start and then a chunk many times
// over. Gzip members can be strung together, so it is cheap to make.
func inflated(t *testing.T, start string, chunk []byte, times int) []byte {
	var head bytes.Buffer
	size := int64(len(start)) + int64(len(chunk))*int64(times)
	require.NoError(t, tar.NewWriter(&head).WriteHeader(&tar.Header{Name: "state.bin", Size: size}))
	head.WriteString(start)
	return append(nomadtest.Gzip(t, head.Bytes()), bytes.Repeat(nomadtest.Gzip(t, chunk), min(times, 1000))...)
}

func TestBombsAreRefusedEarly(t *testing.T) {
	const mebi, header = 1 << 20, "\x80"
	state := func(text string) []byte { return pack(t, nomadtest.Files([]byte(header+text))...) }
	repeated := func(text string) []byte { return bytes.Repeat([]byte(text), mebi/len(text)) }
	var names []byte // distinct, so that each would be kept
	for i := range mebi / 1000 {
		names = fmt.Appendf(names, "\x04\x81\xa2ID\xda\x03\xe8%01000d", i)
	}
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"a huge state":          {inflated(t, header, repeated("\x63\xc0"), 1<<20), "GiB is the most"},
		"endless records":       {inflated(t, header, repeated("\x63\xa1x"), 1000), "times its size"},
		"one endless value":     {inflated(t, header+"\x63\xdb\x3e\x00\x00\x00", repeated("x"), 1000), "times its size"},
		"endless rows":          {inflated(t, header, repeated("\x12\x80"), 1000), "of memory"},
		"endless claims":        {inflated(t, header+"\x12\x81\xaaPastClaims\xdf\x10\x00\x00\x00", repeated("\xa1a\xc0"), 1000), "of memory"},
		"endless names":         {inflated(t, header, names, 1000), "of memory"},
		"endless nesting":       {inflated(t, header+"\x63", repeated("\x91"), 1000), "nested more than 64 deep"},
		"gzipped twice":         {nomadtest.Gzip(t, inflated(t, header, repeated("\x63\xa1x"), 1000)), "times its size"},
		"a bare state":          {append(nomadtest.Gzip(t, []byte(header)), bytes.Repeat(nomadtest.Gzip(t, repeated("\x63\xc0")), 1000)...), "times its size"},
		"endless layers":        {nomadtest.Gzip(t, nomadtest.Gzip(t, nomadtest.Gzip(t, state("")))), "more than 3 times"},
		"endless padding":       {append(state(""), bytes.Repeat(nomadtest.Gzip(t, make([]byte, mebi)), 1000)...), "times its size"},
		"a long name":           {inflated(t, header+"\x12\x81\xa2ID\xdb\x3e\x00\x00\x00", repeated("x"), 1000), "4096 is the most"},
		"a claimed string":      {state("\x63\xdb\xff\xff\xff\xff"), "claims a length of 4294967295"},
		"a claimed array":       {state("\x63\xdd\xff\xff\xff\xff"), "claims a length of 4294967295"},
		"a claimed map":         {state("\x12\x81\xaaPastClaims\xdf\xff\xff\xff\xff"), "claims a length of 4294967295"},
		"a huge meta.json":      {pack(t, nomadtest.File{Name: "meta.json", Content: make([]byte, 2*mebi)}), "meta.json has"},
		"an archive of nothing": {pack(t, slices.Repeat([]nomadtest.File{{Name: "x"}}, 1000)...), "more than 16 files"},
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			file := bytes.NewReader(c.file)
			runtime.ReadMemStats(&before)
			_, err := Read(t.Context(), file)
			runtime.ReadMemStats(&after)
			assert.ErrorContains(t, err, c.want)
			assert.Less(t, file.Size()-int64(file.Len()), int64(256<<10), "bytes read")
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64*mebi), "bytes allocated")
		})
	}
}

// The limits must leave room for a cluster whose allocations all embed one job.
func TestALargeClusterIsNoBomb(t *testing.T) {
	random, job := rand.New(rand.NewPCG(1, 2)), strings.Repeat("a task group, its tasks and their templates. ", 100)
	id := func() string { return fmt.Sprintf("%016x-%016x", random.Uint64(), random.Uint64()) }
	records, claims := healthy().records(), fields{}
	for range 6000 {
		a := id()
		claims[a] = healthy().claim
		records = append(records, nomadtest.Record{Type: nomadtest.Allocation, Value: fields{"ID": a, "Job": job, "ClientStatus": "running"}})
	}
	records = append(records, nomadtest.Record{Type: nomadtest.Volume, Value: fields{"ID": "assets", "ReadClaims": claims}})
	require.Greater(t, len(nomadtest.State(t, records...)), freeBytes)
	assert.Len(t, read(t, records...).Volumes[0].ReadClaims, len(claims))
}

func TestTheDecoderAgreesWithAnEncoder(t *testing.T) {
	decode := func(value any) *decoder {
		var data []byte
		handle := &codec.MsgpackHandle{WriteExt: true}
		require.NoError(t, codec.NewEncoderBytes(&data, handle).Encode(value))
		return newDecoder(bytes.NewReader(data), int64(len(data)), &budget{})
	}
	for shift := range 63 {
		for _, n := range []int64{1 << shift, 1<<shift - 1, -1 << shift, -1<<shift + 1} {
			assert.Equal(t, n, decode(n).int())
			if n >= 0 {
				assert.Equal(t, n, decode(uint64(n)).int())
			}
		}
	}
	for _, size := range []int{0, 1, 2, 4, 8, 15, 16, 31, 32, 255, 256, 65535, 65536} {
		table := map[int]bool{}
		for i := range size {
			table[i] = true
		}
		data := make([]byte, size)
		for _, value := range []any{string(data), data, make([]float32, size), make([]float64, size), table, codec.RawExt{Tag: 7, Data: data}} {
			d := decode(value)
			d.skip()
			require.NoError(t, d.err, "%T of %d", value, size)
			assert.Zero(t, d.left, "%T of %d", value, size)
		}
	}
}

// FuzzRead takes its input both as a file, and as the state.bin of a sound one.
func FuzzRead(f *testing.F) {
	stuck := healthy()
	stuck.allocation, stuck.node["Status"] = nil, "down"
	stuck.release(1)
	for _, cluster := range []*fixture{healthy(), stuck} {
		f.Add(nomadtest.State(f, cluster.records()...))
		f.Add(nomadtest.Snapshot(f, cluster.records()...))
	}
	f.Add(nomadtest.Tar(f, nomadtest.Files(nomadtest.State(f))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, nomadtest.Tar(t, nomadtest.Files(data)...)} {
			snap, err := Read(t.Context(), bytes.NewReader(file))
			if err != nil {
				require.Nil(t, snap)
				continue
			}
			again, err := Read(t.Context(), bytes.NewReader(file))
			require.NoError(t, err)
			require.Equal(t, snap, again, "map order must not show")
			for _, v := range snap.Volumes {
				for _, c := range v.Claims() {
					require.Equal(t, v.Volume.Key(), c.Volume)
				}
			}
		}
	})
}
