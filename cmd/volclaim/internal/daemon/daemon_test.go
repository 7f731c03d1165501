package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/test/testlog"
)

var program = clitest.Of(Commands)

func TestTheDaemonsNameWhatIsWrong(t *testing.T) {
	t.Chdir(t.TempDir())
	typed := func(line string) (int, string) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel() // so that one which starts by mistake ends
		var out testlog.Buffer
		status := program.Execute(ctx, strings.Fields(line), &out, &out)
		return status, out.String()
	}
	for _, line := range []string{"cert server 127.0.0.1", "cert node ../n1"} {
		status, out := typed(line)
		require.Zero(t, status, out)
	}
	const node, server = " --tls-ca certs/ca.pem --tls-cert certs/node-..%2Fn1.pem", " --tls-ca certs/ca.pem --tls-cert certs/server-127.0.0.1.pem"
	own, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { assert.NoError(t, own.Close()) }()
	runAgent, runServer := "agent --dir n --server "+own.Addr().String(), "server --dir s --agents 127.0.0.1:0 --http 127.0.0.1:0"

	for line, want := range map[string]string{
		"cert node ../n1":                  "file exists",
		"cert node n1 n2":                  `"node" and one ID`,
		"cert node n2 --valid-for -1h":     "more than zero",
		"agent":                            "needs --dir and --server",
		runAgent:                           "or else --insecure-plaintext",
		runAgent + " --insecure-plaintext": "needs --node",
		runAgent + node + " --insecure-plaintext":       "does not go with",
		runAgent + server:                               "of a server, not of a node",
		runAgent + node + " --node n2":                  `that of node "../n1"`,
		runAgent + node + " --watchdog file":            "needs --stop-program",
		runAgent + node + " --stop-program ./missing":   "no such file",
		runAgent + node + " --tls-ca certs/ca-key.pem":  "holds no certificate",
		runAgent + node + " --tls-key certs/ca-key.pem": "does not match",
		runServer:                                "or else --insecure-plaintext",
		runServer + node:                         "not of a server",
		runServer + server + " --down-after 1ms": "must be between",
		runServer + server + " --agents " + own.Addr().String(): "listening for agents",
	} {
		status, out := typed(line)
		assert.NotZero(t, status, line)
		assert.Contains(t, out, want, line)
	}
}

func TestRenewalKeepsTheHolderAndTheHosts(t *testing.T) {
	t.Chdir(t.TempDir())
	program.Printed(t, "cert", "server", "127.0.0.1", "s1.test", "--valid-for", "1h")
	program.Printed(t, "cert", "node", "n1", "--valid-for", "1h")
	paths := []string{"certs/server-127.0.0.1.pem", "certs/node-n1.pem"}
	leaf := func(path string) *x509.Certificate {
		cert, err := tls.LoadX509KeyPair(path, path)
		require.NoError(t, err)
		return cert.Leaf
	}
	before := []*x509.Certificate{leaf(paths[0]), leaf(paths[1])}
	require.NoError(t, os.Chmod(paths[1], 0o640))

	program.Printed(t, "cert", "renew")
	for i, old := range before {
		renewed := leaf(paths[i])
		assert.Equal(t, []any{old.URIs, old.DNSNames, old.IPAddresses}, []any{renewed.URIs, renewed.DNSNames, renewed.IPAddresses})
		assert.Greater(t, renewed.NotAfter.Sub(old.NotAfter), 300*24*time.Hour)
	}
	info, err := os.Stat(paths[1])
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o640), info.Mode())

	program.Printed(t, "cert", "node", "n1", "--dir", "foreign")
	program.Exited(t, cli.Failed, "cert", "renew", "foreign/node-n1.pem")
	program.Exited(t, cli.Failed, "cert", "renew", "foreign/ca.pem")
	program.Refused(t, "cert", "renew", "--dir", "missing")
}

func TestTheAuthorityIsRenewedIfItWouldExpireFirst(t *testing.T) {
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		read := func(path string) *x509.Certificate {
			found, err := authority.ReadCertificates(path)
			require.NoError(t, err)
			return found[0]
		}
		program.Printed(t, "cert", "node", "n1")
		first, early := read("certs/ca.pem"), read("certs/node-n1.pem")
		program.Printed(t, "cert", "renew")
		require.Equal(t, first, read("certs/ca.pem"))

		time.Sleep(9*year + year/2)
		_, warning := program.Exited(t, 0, "cert", "node", "n2")
		require.NotEmpty(t, warning)
		program.Printed(t, "cert", "renew")
		second := read("certs/ca.pem")
		require.Equal(t, authorityLife, time.Until(second.NotAfter))
		require.NoError(t, early.CheckSignatureFrom(second))
		require.NoError(t, read("certs/node-n1.pem").CheckSignatureFrom(first))

		time.Sleep(year)
		program.Printed(t, "cert", "renew", "certs/ca.pem")
		require.Equal(t, authorityLife, time.Until(read("certs/ca.pem").NotAfter))
	})
}

func TestFlagsComeFromTheEnvironment(t *testing.T) {
	t.Setenv("VOLCLAIM_DIR", "from the environment")
	t.Setenv("VOLCLAIM_JOIN", "a:1, b:1,\r")
	t.Setenv("VOLCLAIM_BOOTSTRAP", "Yes")
	t.Setenv("VOLCLAIM_ID", "overridden")
	flags := newServerCommand().Flags()
	require.NoError(t, flags.Parse([]string{"--id", "s1"}))
	require.NoError(t, flagsFromEnvironment(flags))
	for name, want := range map[string]string{"dir": "from the environment", "join": "[a:1,b:1]", "id": "s1", "bootstrap": "true"} {
		assert.Equal(t, want, flags.Lookup(name).Value.String())
	}

	t.Setenv("VOLCLAIM_DOWN_AFTER", "soon")
	assert.ErrorContains(t, flagsFromEnvironment(newServerCommand().Flags()), "VOLCLAIM_DOWN_AFTER")
}

func TestTheUnitsAndTheManualSetOnlyFlagsThatExist(t *testing.T) {
	server, agent := newServerCommand().Flags(), newAgentCommand().Flags()
	for path, flags := range map[string][]*pflag.FlagSet{
		"examples/systemd/volclaim-server.service": {server}, "examples/systemd/volclaim-agent.service": {agent}, "production.md": {server, agent},
	} {
		text, err := os.ReadFile("../../../../docs/" + path)
		require.NoError(t, err)
		settings := regexp.MustCompile(`(?m)^(?:Environment=)?VOLCLAIM_(\w+)=(\S+)$`).FindAllStringSubmatch(string(text), -1)
		require.NotEmpty(t, settings, path)
		for _, setting := range settings {
			name := strings.ToLower(strings.ReplaceAll(setting[1], "_", "-"))
			assert.True(t, slices.ContainsFunc(flags, func(f *pflag.FlagSet) bool { return f.Set(name, setting[2]) == nil }), setting[0])
		}
	}
}
