package wire

import (
	"bytes"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type frame interface{ Write(io.Writer) error }

func encoded(t testing.TB, f frame) []byte {
	var b bytes.Buffer
	require.NoError(t, f.Write(&b))
	return b.Bytes()
}

func TestEncodingIsFixed(t *testing.T) {
	require.Equal(t, "VCLM\x01\x02\x07"+strings.Repeat("\x00", 15), string(encoded(t, Hello{Stream: Calls, Cluster: ClusterID{7}})))
	require.Equal(t, "\x03\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x09", string(encoded(t, Offer{Op: 3, Size: 256, Timeout: 9})))
	require.Equal(t, "\x02\x00\x00\x00\x02no", string(encoded(t, Reply{Status: 2, Body: []byte("no")})))
}

func TestBadHello(t *testing.T) {
	for input, want := range map[string]string{
		"GET / HTTP/1.1\r\n": "another protocol",
		"VCLM\x02":           "version 2 is not supported",
		"VCLM\x01\x09" + strings.Repeat("\x00", 16): "unknown kind of stream",
		"VCLM\x01\x01": "unexpected EOF",
	} {
		_, err := ReadHello(strings.NewReader(input))
		require.ErrorContains(t, err, want)
	}
}

func TestLimitIsCheckedBeforeReading(t *testing.T) {
	_, err := ReadOffer(bytes.NewReader(encoded(t, Offer{Size: MaxBody})))
	require.NoError(t, err)
	_, err = ReadOffer(bytes.NewReader(encoded(t, Offer{Size: MaxBody + 1})))
	require.ErrorIs(t, err, ErrTooLarge)

	r := strings.NewReader("\x00\xff\xff\xff\xffbody")
	_, err = ReadReply(r)
	require.ErrorIs(t, err, ErrTooLarge)
	require.Equal(t, 4, r.Len())
}

func TestClaimedSizeAllocatesNothing(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := ReadBody(strings.NewReader("a few bytes"), MaxBody)
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<10))
}

// Whatever is accepted must encode to exactly the bytes that were consumed.
func FuzzRead(f *testing.F) {
	f.Add(encoded(f, Hello{Stream: Raft, Cluster: ClusterID{1, 2}}))
	f.Add(encoded(f, Offer{Op: 1, Size: 5, Timeout: time.Second}))
	f.Add(encoded(f, Reply{Status: 1, Body: []byte("failed")}))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, read := range []func(io.Reader) (frame, error){
			func(r io.Reader) (frame, error) { return ReadHello(r) },
			func(r io.Reader) (frame, error) { return ReadOffer(r) },
			func(r io.Reader) (frame, error) { return ReadReply(r) },
		} {
			r := bytes.NewReader(input)
			if got, err := read(r); err == nil {
				require.Equal(t, input[:len(input)-r.Len()], encoded(t, got))
			}
		}
	})
}
