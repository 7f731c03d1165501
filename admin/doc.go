// Package admin gives operators a live view of a cluster over HTTP: a page for
// people, a JSON API for programs and for the volclaim command, and metrics for
// Prometheus.
//
// A host mounts the handler under any prefix:
//
//	handler, err := admin.NewHandler(admin.Config{Server: server})
//	...
//	mux.Handle("/storage/", http.StripPrefix("/storage", handler))
//
// It is read-only, and open to whoever reaches it, until the host sets [Config].Authorize
// or [Config].Token. No answer but a backup holds a mount flag, a volume's context or
// a secret reference.
//
// # The host's duties
//
//  1. Decide who may read. A reader sees the names of all volumes, nodes and
//     allocations, and the errors of storage.
//  2. Serve it over TLS, unless it is on loopback.
//  3. Allow for long answers. Blocking queries, events and backups outlast a
//     usual [net/http.Server].WriteTimeout.
//
// The manual's page docs/http.md describes the API.
package admin
