package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

// These bound the memory that requests' bodies take, and how long a sender that stalls keeps its share.
const (
	maxFormBytes = 64 << 10
	maxBodies    = 8
	bodyTimeout  = 10 * time.Second
)

// patientReader gives up on a body once its sender has been silent for [bodyTimeout].
type patientReader struct {
	io.ReadCloser
	connection *http.ResponseController
}

func (p patientReader) Read(data []byte) (int, error) {
	_ = p.connection.SetReadDeadline(time.Now().Add(bodyTimeout)) // A host's wrapper may not support it.
	n, err := p.ReadCloser.Read(data)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, failure(structs.ReasonInvalid, "the request's body stalled for %v", bodyTimeout)
	}
	_ = p.connection.SetReadDeadline(time.Time{})
	return n, err
}

// limitBody returns a request's body, which fails if it is too long or stalls.
func limitBody(w http.ResponseWriter, r *http.Request, limit int64) io.ReadCloser {
	return http.MaxBytesReader(w, patientReader{r.Body, http.NewResponseController(w)}, limit)
}

func readForm(w http.ResponseWriter, r *http.Request) error {
	r.Body = limitBody(w, r, maxFormBytes)
	if err := r.ParseForm(); err != nil {
		return failure(structs.ReasonInvalid, "the form cannot be read: %v", err)
	}
	return nil
}

// readRequest decodes a body of commands. Only a few are read at a time, and the others wait.
func (h *handler) readRequest(w http.ResponseWriter, r *http.Request) (request api.Request, _ error) {
	select {
	case h.bodies <- struct{}{}:
		defer func() { <-h.bodies }()
	case <-time.After(2 * bodyTimeout):
		return request, failure(api.ReasonUnavailable, "this server is busy reading other requests")
	}
	body, err := io.ReadAll(limitBody(w, r, api.MaxRequestBytes))
	if err != nil {
		return request, err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, failure(structs.ReasonInvalid, "the body is not a request in JSON: %.300s", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return request, failure(structs.ReasonInvalid, "the body goes on after the request")
	}
	return request, nil
}
