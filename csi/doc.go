// Package csi drives storage through Container Storage Interface plugins. It
// links gRPC, but neither raft nor the store, so a node agent can import it.
//
// [Dial] turns a plugin's socket into a [Client], which is a [structs.NodeDriver]
// and a [structs.ControllerDriver], and also creates, expands, snapshots and lists
// volumes. [Commands] turns what the plugin said of itself into records, and
// [Client.Watch] keeps them current:
//
//	plugin, err := csi.Dial(ctx, csi.Config{Endpoint: "unix:///run/csi/csi.sock", Node: "n1", Controller: "n1"})
//	...
//	err = apply(ctx, csi.Commands(plugin.Info()))
//	...
//	go plugin.Watch(ctx, apply)
//
// A [Router] puts many clients behind one driver. [Client.Validate] asks whether
// a volume exists, before it is registered.
//
// # The host's duties
//
//  1. Register a node before its plugin instances, and apply each batch of
//     commands atomically. Record the node with [Client.BootID], and a new boot ID
//     in the same batch as those commands.
//  2. Where a plugin's controller and node instances have separate sockets,
//     pass one [Info] of each kind to [Commands] together. Neither alone knows
//     all the steps that the plugin needs.
//  3. Run node calls in a process that sees the mount root at the same path as
//     the plugin does. A plugin in a container needs it as a shared mount.
//  4. Delete the record of an instance that it no longer watches.
//
// # Errors
//
// An error wraps [structs.ErrNoEffect] if the call was never sent, or if the
// plugin gave an answer that the specification defines as a refusal. For an
// attach, a stage or a mount such an answer gives [structs.ErrFinished] instead,
// since real plugins also give it after the work is done. Any other error leaves
// the outcome unknown.
//
// An error also wraps [structs.ErrPermanent] if repeating the call unchanged is
// futile, [structs.ErrNotFound] if storage does not know the volume, and
// [structs.ErrBusy] if another call for it is pending. The gRPC code is there for
// status.Code to read. Secrets and mount flags that the plugin echoes whole are
// removed, and the original text is not kept.
package csi
