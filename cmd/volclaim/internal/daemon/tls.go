package daemon

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/certs"
	"github.com/volclaim/volclaim/internal/server/role"
)

// tlsFlags are how a server and an agent are told to protect their connections.
type tlsFlags struct {
	caFile, certFile, keyFile string
	plaintext                 bool
}

func (f *tlsFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.caFile, "tls-ca", "", "trust the authorities in `FILE`")
	flags.StringVar(&f.certFile, "tls-cert", "", "show the certificate in `FILE`; see 'volclaim cert'")
	flags.StringVar(&f.keyFile, "tls-key", "", "the private key is in `FILE`, and not in that of --tls-cert")
	flags.BoolVar(&f.plaintext, "insecure-plaintext", false, "use no TLS, and trust whoever is at the other end")
}

// load returns nil for plaintext.
func (f *tlsFlags) load(log *slog.Logger) (*tls.Config, error) {
	if f.plaintext {
		if f.caFile+f.certFile+f.keyFile != "" {
			return nil, errors.New("--insecure-plaintext does not go with the flags for TLS")
		}
		return nil, nil
	}
	if f.caFile == "" || f.certFile == "" {
		return nil, errors.New("give --tls-ca and --tls-cert, which 'volclaim cert' makes, or else --insecure-plaintext")
	}
	return certs.Load(certs.Files{CA: f.caFile, Cert: f.certFile, Key: f.keyFile, Logger: log})
}

// loadFor also refuses a certificate of another kind, and returns the name in it.
func (f *tlsFlags) loadFor(kind role.Kind, log *slog.Logger) (_ *tls.Config, name string, _ error) {
	config, err := f.load(log)
	if config == nil {
		return nil, "", err
	}
	holder, err := role.Of(role.Own(config))
	if err == nil && holder.Kind != kind {
		err = fmt.Errorf("%q is the certificate of %s, not of a %s", f.certFile, holder, kind)
	}
	return config, holder.Name, err
}
