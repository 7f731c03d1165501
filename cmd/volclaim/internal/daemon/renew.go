package daemon

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
)

func newRenewCommand(dir *string, validFor *time.Duration) *cobra.Command {
	return &cobra.Command{
		Use:   "renew [FILE...]",
		Short: "Replace certificates with new ones for the same holders",
		Long: `Renew gives each FILE a new key and a new certificate, for the same holder and hosts.
With no FILE, it renews those of all servers and nodes in --dir. A server or an agent
that runs picks up its file by itself.

The authority, ca.pem, is renewed if it is named, or with no FILE if it would expire
before the others. It keeps its key, and lasts another ten years. Copy it to every
server and node, in any order.`,
		Example: `  volclaim cert renew --dir certs
  volclaim cert renew certs/node-n1.pem
  volclaim cert renew certs/ca.pem`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if *validFor <= 0 {
				return fmt.Errorf("--valid-for is %v, and must be more than zero", *validFor)
			}
			caFile := filepath.Join(*dir, "ca.pem")
			root, err := authority.ReadPair(caFile, filepath.Join(*dir, "ca-key.pem"))
			if err != nil {
				return cli.Exit(cli.Misused, fmt.Errorf("reading the authority in --dir %q: %w", *dir, err))
			}
			ca := authority.Authority{Root: root}
			if len(paths) == 0 {
				paths = certificatesIn(*dir)
				if endsWithin(ca, *validFor) {
					paths = append(paths, caFile)
				}
			}
			if len(paths) == 0 {
				return cli.Exit(cli.Misused, fmt.Errorf("%q has no certificate of a server or a node", *dir))
			}
			for _, path := range paths {
				until, err := renew(ca, path, *validFor)
				if err != nil {
					return cli.Exit(cli.Failed, fmt.Errorf("renewing %q: %w", path, err))
				}
				fmt.Fprintf(cmd.OutOrStdout(), "renewed %q until %s\n", path, until.Format(time.RFC3339))
			}
			return nil
		},
	}
}

func certificatesIn(dir string) (paths []string) {
	for _, pattern := range []string{"server-*.pem", "node-*.pem"} {
		names, _ := fs.Glob(os.DirFS(dir), pattern) // Only a malformed pattern fails.
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func renew(ca authority.Authority, path string, validFor time.Duration) (until time.Time, _ error) {
	found, err := authority.ReadCertificates(path)
	if err != nil {
		return until, err
	}
	if slices.ContainsFunc(found, ca.Root.Leaf.Equal) && found[0].IsCA {
		return renewAuthority(ca, path, found, max(validFor, authorityLife))
	}
	old, err := authority.ReadPair(path, path)
	if err != nil {
		return until, err
	}
	// Otherwise whoever could leave a file in the directory would get it signed.
	if err := old.Leaf.CheckSignatureFrom(ca.Root.Leaf); err != nil {
		return until, fmt.Errorf("this authority did not sign it: %w", err)
	}
	holder, err := role.Of(old.Leaf)
	if err != nil {
		return until, err
	}
	hosts := old.Leaf.DNSNames
	for _, ip := range old.Leaf.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	cert, err := ca.Issue(holder, validFor, hosts...)
	if err != nil {
		return until, err
	}
	certPEM, keyPEM, err := encodePEM(cert)
	if err != nil {
		return until, err
	}
	return cert.Leaf.NotAfter, cli.ReplaceFile(path, append(certPEM, keyPEM...))
}

// renewAuthority replaces the authority's certificate among those of a file, and keeps the others.
func renewAuthority(ca authority.Authority, path string, bundle []*x509.Certificate, validFor time.Duration) (until time.Time, _ error) {
	renewed, err := ca.Renew(validFor)
	if err != nil {
		return until, err
	}
	var file []byte
	for _, cert := range bundle {
		if cert.Equal(ca.Root.Leaf) {
			cert = renewed.Root.Leaf
		}
		file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return renewed.Root.Leaf.NotAfter, cli.ReplaceFile(path, file)
}
