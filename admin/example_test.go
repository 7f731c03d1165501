package admin_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/admin"
)

func ExampleNewHandler() {
	dir, err := os.MkdirTemp("", "volclaim")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	server, err := volclaim.Open(volclaim.ServerConfig{Dir: dir})
	if err != nil {
		panic(err)
	}
	defer func() { _ = server.Close() }()

	handler, err := admin.NewHandler(admin.Config{
		Server: server,
		// Here, whoever has a client certificate may read, and an operator has one for that role.
		Authorize: func(r *http.Request) (string, error) {
			if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
				return "", errors.New("no client certificate")
			}
			subject := r.TLS.VerifiedChains[0][0].Subject
			if !slices.Contains(subject.OrganizationalUnit, "operators") {
				return "", admin.ErrReadOnly
			}
			return subject.CommonName, nil
		},
	})
	if err != nil {
		panic(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/storage/", http.StripPrefix("/storage", handler))

	for _, path := range []string{"/storage/v1/volumes", "/storage/healthz"} {
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, answer.Code)
	}
	// Output:
	// /storage/v1/volumes 403
	// /storage/healthz 200
}
