package role_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/server/role"
)

func TestRoles(t *testing.T) {
	for name, test := range map[string]struct {
		uris []string
		want role.Role // zero for an error
	}{
		"no URI":           {nil, role.Role{Kind: role.Server}},
		"another scheme":   {[]string{"spiffe://example/db"}, role.Role{Kind: role.Server}},
		"a node":           {[]string{"spiffe://example/db", "volclaim://node/n1"}, role.Role{Kind: role.Node, Name: "n1"}},
		"capitals":         {[]string{"VOLCLAIM://node/N1"}, role.Role{Kind: role.Node, Name: "N1"}},
		"an escaped name":  {[]string{"volclaim://node/a/b%20c%3F"}, role.Role{Kind: role.Node, Name: "a/b c?"}},
		"an operator":      {[]string{"volclaim://operator/ops"}, role.Role{Kind: role.Operator, Name: "ops"}},
		"a misspelt kind":  {uris: []string{"volclaim://nodes/n1"}},
		"no slashes":       {uris: []string{"volclaim:node/n1"}},
		"no name":          {uris: []string{"volclaim://node/"}},
		"a name cut short": {uris: []string{"volclaim://node/n1#2"}},
		"two nodes":        {uris: []string{"volclaim://node/n1", "volclaim://node/n2"}},
	} {
		t.Run(name, func(t *testing.T) {
			cert := new(x509.Certificate)
			for _, text := range test.uris {
				uri, err := url.Parse(text)
				require.NoError(t, err)
				cert.URIs = append(cert.URIs, uri)
			}
			got, err := role.Of(cert)
			assert.Equal(t, test.want, got)
			assert.Equal(t, test.want == role.Role{}, err != nil)

			err = role.RequireServer(tls.ConnectionState{PeerCertificates: []*x509.Certificate{cert}})
			assert.Equal(t, test.want.Kind == role.Server, err == nil)
		})
	}
	assert.Error(t, role.RequireServer(tls.ConnectionState{}))
}
