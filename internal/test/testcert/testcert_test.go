package testcert

import (
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCertificateHoldsForItsAuthorityAndHostsOnly(t *testing.T) {
	verifier := func(hosts ...string) (*x509.Certificate, *x509.CertPool) {
		ca, err := NewCA()
		require.NoError(t, err)
		config, err := ca.Config(hosts...)
		require.NoError(t, err)
		return config.Certificates[0].Leaf, config.RootCAs
	}
	leaf, roots := verifier()
	named, otherRoots := verifier("db.example")

	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: "127.0.0.1", KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	require.NoError(t, err)
	_, err = leaf.Verify(x509.VerifyOptions{Roots: otherRoots})
	require.Error(t, err)
	require.NoError(t, named.VerifyHostname("db.example"))
	require.Error(t, named.VerifyHostname("localhost"))
}
