package authority

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
)

// maxFileBytes is far more than a chain or a bundle of authorities takes.
const maxFileBytes = 1 << 20

// ReadPair reads a certificate and its key, which may share a file.
func ReadPair(certFile, keyFile string) (tls.Certificate, error) {
	certPEM, err := readPEM(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	keyPEM, err := readPEM(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return cert, fmt.Errorf("reading the certificate %q and its key: %w", certFile, err)
	}
	return cert, nil
}

// ReadCertificates returns the certificates in a file, of which there is at least one.
func ReadCertificates(path string) (all []*x509.Certificate, _ error) {
	rest, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil { // A bundle may hold other things too.
			all = append(all, cert)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%q holds no certificate in PEM form", path)
	}
	return all, nil
}

// readPEM drops a byte order mark, which an editor may have added, and which would hide the first block.
func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading a certificate or a key: %w", err)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	switch err = errors.Join(err, file.Close()); {
	case err != nil:
		return nil, err
	case len(data) > maxFileBytes:
		return nil, fmt.Errorf("%q is over 1 MiB, which is too large for a certificate or a key", path)
	case !bytes.Contains(data, []byte("-----BEGIN")):
		return nil, fmt.Errorf("%q holds no certificate or key in PEM form, saved as ASCII or UTF-8", path)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), nil
}
