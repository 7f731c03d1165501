package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

func TestANodesCertificateIsWarnedAboutUntilItIsRenewed(t *testing.T) {
	t.Chdir(t.TempDir())
	typed := func(line string) []string { return strings.Fields(line + " --tls-ca certs/ca.pem") }
	program.Printed(t, "cert", "server", "127.0.0.1")
	program.Printed(t, "cert", "node", "n1", "--valid-for", "10m")
	server := program.Start(t, typed("server --dir s1 --agents 127.0.0.1:0 --http 127.0.0.1:0 --down-after 2s --tls-cert certs/server-127.0.0.1.pem")...)
	clitest.UseServer(t, server.Await(t, `http://\S+`))
	t.Setenv("VOLCLAIM_TOKEN_FILE", "s1/operator.token")
	agents := strings.TrimPrefix(server.Await(t, `agents at [^,]+`), "agents at ")
	program.Start(t, typed("agent --dir n1 --tls-cert certs/node-n1.pem --server "+agents)...)

	findings := func() []structs.Finding {
		return clitest.Parsed[api.Status](t, program.Printed(t, "status", "--json")).Drift
	}
	require.Eventually(t, func() bool { return len(findings()) > 0 }, time.Minute, 50*time.Millisecond)
	found := findings()[0]
	require.Equal(t, []string{string(structs.FindingExpiringCertificate), "n1"}, []string{string(found.Kind), found.Node})
	program.Exited(t, cli.Failed, "status", "--check")

	program.Printed(t, "cert", "renew")
	require.Eventually(t, func() bool { return len(findings()) == 0 }, time.Minute, 50*time.Millisecond)
}

func TestARefusedHandshakeWithAnOperatorIsLogged(t *testing.T) {
	t.Chdir(t.TempDir())
	program.Printed(t, "cert", "server", "127.0.0.1")
	program.Printed(t, "cert", "node", "n1", "--dir", "foreign")
	server := program.Start(t, strings.Fields("server --dir s1 --agents 127.0.0.1:0 --http 127.0.0.1:0 --insecure-plaintext --http-cert certs/server-127.0.0.1.pem")...)
	clitest.UseServer(t, server.Await(t, `https://\S+`))
	program.Exited(t, cli.Failed, "status", "--ca-file", "foreign/ca.pem")
	server.Await(t, `refused a connection.* port=http .*does not accept this server's certificate`)
}
