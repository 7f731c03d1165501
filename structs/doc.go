// Package structs holds the vocabulary of volclaim: what a host specifies, the
// commands that carry it, the views that it reads back, the requests that
// drivers serve, and the errors. It imports only the standard library.
//
// The host is the orchestrator that embeds volclaim. It changes state with a [Command].
// The central three are [Claim] (alone, or many in a [Plan]), [Unpublish] and
// [Deregister]. The others register or create volumes, report the host's nodes,
// plugins and allocations, and carry operator decisions. A command that breaks a
// rule changes nothing and yields a [*Refusal].
//
// What a host writes ([Volume], [Node], [Allocation]) is never the type that it
// reads ([VolumeView], [NodeView], [ClaimView]).
//
// Later releases may add fields, in this package and the others. So write struct
// literals with field names, and use == only on keys and on [Capability].
// [Reason], [Obstacle], [Call], [Action], [ClaimState] and the statuses of volumes
// and snapshots are open sets: a switch over one needs a default case.
package structs
