package faulttest

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/test/testcert"
	"github.com/volclaim/volclaim/structs"
)

func newTLS(t *testing.T) *tls.Config {
	ca, err := testcert.NewCA()
	require.NoError(t, err)
	config, err := ca.Config("s0", "s1", "s2", "newcomer")
	require.NoError(t, err)
	return config
}

func TestAPeerWithoutAValidCertificateCanNeitherJoinNorWrite(t *testing.T) {
	t.Parallel()
	// These two trust the cluster, so only the cluster's own checks keep them out.
	good := newTLS(t)
	foreign, bare := good.Clone(), good.Clone()
	foreign.Certificates, bare.Certificates = newTLS(t).Certificates, []tls.Certificate{{}}

	presented := good
	c := newCluster(t, 3, func(cfg *volclaim.ServerConfig) { cfg.TLS = presented })
	c.ids = append(c.ids, "newcomer")
	c.stop("s2") // a member, which knows the cluster's name and its servers
	for name, config := range map[string]*tls.Config{"another authority": foreign, "no certificate": bare, "plaintext": nil} {
		presented = config
		c.start("s2", "newcomer")
		c.apply("s0", structs.UpsertNode{ID: "trusted"})
		for _, id := range []string{"s2", "newcomer"} {
			_, err := c.server(id).Apply(within(t, election), structs.UpsertNode{ID: "untrusted"})
			require.Error(t, err, name)
			require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome, name)
		}
		require.ErrorContains(t, c.server("s0").Join(within(t, patience), c.server("newcomer").Self()), "does not answer", name)
		require.ErrorContains(t, c.server("newcomer").WaitReady(within(t, election)), "is not a voter", name)
		members, err := c.server("s0").Members(within(t, patience))
		require.NoError(t, err)
		require.Len(t, members, 3, name)
		c.stop("s2", "newcomer")
	}

	// Nothing but the certificate stood in their way.
	presented = good
	c.start("s2", "newcomer")
	require.NoError(t, c.server("newcomer").WaitReady(within(t, patience)))
	c.apply("newcomer", structs.UpsertNode{ID: "welcome"})
	assert.Equal(t, []string{"trusted", "welcome"}, nodeIDs(t, c.agreed()))
}
