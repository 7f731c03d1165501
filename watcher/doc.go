// Package watcher is the volume watcher. It runs on the leader only, pulls work
// from a queue, calls the drivers, and commits what happened. Most hosts never
// touch it: the root package starts one for each term of leadership.
//
// The store decides what is to be done and records the intent. The watcher
// keeps nothing that matters in memory, so a new one starts from what the store
// says is unfinished, and needs no event to do so.
//
// # Pace
//
// At most one call is in flight per disk and machine, one controller call per
// disk, and one attach per plugin and machine. Wider limits per node and per
// plugin, with a separate one for retries, keep hung calls from starving others.
//
// A failed call is retried for ever, after a delay that doubles from a second
// to five minutes, give or take a fifth, and at 100 retries a second overall.
// A step that has nobody to call costs no call and no log entry, and the change
// that ends that wakes it at once. Idle, the watcher writes nothing, and reads
// nothing but for a slow sweep.
package watcher
