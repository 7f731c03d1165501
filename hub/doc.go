// Package hub is the servers' side of package agent. Agents connect to the hub of
// the server that leads. The hub keeps the records of their nodes and plugins, and
// is the driver that carries each storage call to the right one.
//
// Every server runs one, whether its engine is a [volclaim.Server] or a [volclaim.Guest]:
//
//	h, err := hub.New(hub.Config{TLS: serverTLS})
//	...
//	server, err := volclaim.Open(volclaim.ServerConfig{
//		Config: volclaim.Config{ControllerDriver: h, NodeDriver: h},
//		Dir:    dir,
//	})
//	...
//	err = h.Serve(ctx, server.Engine, listener)
//
// # Who writes what
//
// The hub registers nodes, marks them ready, down and fenced, and records their
// plugins, their controllers, and the mounts that the records lack. It takes every node on record for one with an agent, and
// marks any other down. The host registers volumes, places allocations and reports
// their status, and drains and deletes nodes. See docs/agents.md.
package hub
