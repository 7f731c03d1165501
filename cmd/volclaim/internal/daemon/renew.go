package daemon

import (
	"crypto/tls"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
that runs picks up its file by itself.`,
		Example: `  volclaim cert renew --dir certs
  volclaim cert renew certs/node-n1.pem`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if *validFor <= 0 {
				return fmt.Errorf("--valid-for is %v, and must be more than zero", *validFor)
			}
			root, err := tls.LoadX509KeyPair(filepath.Join(*dir, "ca.pem"), filepath.Join(*dir, "ca-key.pem"))
			if err != nil {
				return cli.Exit(cli.Misused, fmt.Errorf("reading the authority in --dir %q: %w", *dir, err))
			}
			if len(paths) == 0 {
				paths = certificatesIn(*dir)
			}
			if len(paths) == 0 {
				return cli.Exit(cli.Misused, fmt.Errorf("%q has no certificate of a server or a node", *dir))
			}
			for _, path := range paths {
				until, err := renew(authority.Authority{Root: root}, path, *validFor)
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
	old, err := tls.LoadX509KeyPair(path, path)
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
