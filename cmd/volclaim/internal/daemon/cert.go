package daemon

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/structs"
)

const (
	year          = 365 * 24 * time.Hour
	authorityLife = 10 * year
)

func newCertCommand() *cobra.Command {
	var dir string
	var validFor time.Duration
	cmd := &cobra.Command{
		Use:   "cert (server HOST... | node ID)",
		Short: "Make a certificate for a server or a node",
		Long: `Cert writes a certificate and its private key to one file, server-HOST.pem or
node-ID.pem. A server's lists the names and addresses that others dial.

The first use in a directory also makes the authority that signs them: ca.pem, which
every server and agent needs, and ca-key.pem, which none of them should have.
Only "cert renew" replaces a file.`,
		Example: `  volclaim cert server 127.0.0.1 --dir certs
  volclaim cert node n1 --dir certs`,
		Args: cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			holder, hosts := role.Role{Kind: role.Kind(args[0])}, args[1:]
			if holder.Kind == role.Node && len(args) == 2 {
				holder.Name, hosts = args[1], nil
			} else if holder.Kind != role.Server {
				return errors.New(`give "server" and its hosts, or "node" and one ID`)
			}
			if err := (structs.UpsertNode{ID: args[1]}).Validate(); err != nil {
				return err
			}
			if validFor <= 0 {
				return fmt.Errorf("--valid-for is %v, and must be more than zero", validFor)
			}
			path := filepath.Join(dir, args[0]+"-"+url.PathEscape(args[1])+".pem")
			ca, err := authorityIn(dir)
			if err == nil {
				err = issue(ca, path, holder, validFor, hosts)
			}
			if errors.Is(err, fs.ErrExist) {
				err = fmt.Errorf(`%w; "volclaim cert renew" replaces it`, err)
			}
			if err != nil {
				return cli.Exit(cli.Failed, err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "wrote %q\n", path)
			if endsWithin(ca, validFor) {
				fmt.Fprintf(cmd.ErrOrStderr(), "It is of use only until the authority expires, at %s. \"volclaim cert renew\" renews that too.\n",
					ca.Root.Leaf.NotAfter.Format(time.RFC3339))
			}
			return nil
		},
	}
	cmd.PersistentFlags().StringVar(&dir, "dir", "certs", "keep the authority and the certificates in `DIR`")
	cmd.PersistentFlags().DurationVar(&validFor, "valid-for", year, "the certificate expires after `TIME`")
	cmd.AddCommand(newRenewCommand(&dir, &validFor))
	return cmd
}

func endsWithin(ca authority.Authority, d time.Duration) bool {
	return time.Until(ca.Root.Leaf.NotAfter) < d
}

func issue(ca authority.Authority, path string, holder role.Role, validFor time.Duration, hosts []string) error {
	cert, err := ca.Issue(holder, validFor, hosts...)
	if err != nil {
		return err
	}
	certPEM, keyPEM, err := encodePEM(cert)
	if err != nil {
		return err
	}
	return writeNew(path, append(certPEM, keyPEM...), 0o600)
}

// authorityIn reads the authority in dir, or makes one.
func authorityIn(dir string) (authority.Authority, error) {
	certFile, keyFile := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "ca-key.pem")
	if _, err := os.Stat(certFile); !errors.Is(err, fs.ErrNotExist) {
		root, err := authority.ReadPair(certFile, keyFile)
		if err != nil {
			err = fmt.Errorf("reading the authority in %q: %w", dir, err)
		}
		return authority.Authority{Root: root}, err
	}
	ca, err := authority.New("volclaim", authorityLife)
	if err != nil {
		return ca, err
	}
	certPEM, keyPEM, err := encodePEM(ca.Root)
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return ca, err
	}
	if err := writeNew(keyFile, keyPEM, 0o600); err != nil {
		return ca, err
	}
	return ca, writeNew(certFile, certPEM, 0o644)
}

func encodePEM(cert tls.Certificate) (certPEM, keyPEM []byte, _ error) {
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), err
}

func writeNew(path string, data []byte, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
