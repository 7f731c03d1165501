// Package watcher is the volume watcher. It runs on the leader only, pulls work
// from a queue, calls the drivers, and commits what happened. Most hosts never
// touch it: the root package starts one whenever its server takes the lead.
//
// The store decides what is to be done and records the intent. So a new watcher
// starts from what the store says is unfinished, and needs no event to do so. The
// time for which one watcher is in charge is its epoch.
//
// # Calls in flight
//
// One disk on one machine is a site, and has at most one call in flight. That
// holds for as long as the driver has not returned, even past its timeout and
// into a later epoch of the same store. A machine gets one attach of a plugin at a
// time. A disk that only one node may use gets one attach or detach at a time. A
// shared disk gets many, unless its plugin has answered [structs.ErrBusy] within
// the last hour.
//
// Wider limits hold for each machine and plugin. Every machine may have one call
// however many others hang. Retries have limits of their own, and wait behind
// first attempts.
//
// # Retries
//
// A failed call is retried for ever, after a delay that doubles from a second
// to five minutes, give or take a fifth, and at 100 retries a second for each
// plugin. A step that has nobody to call costs no call and no log entry, and the
// change that ends that wakes it at once. Up to ten failures a minute are logged
// for a plugin, and the rest are summed up by cause.
//
// An attach or a detach goes first to the controller on the attachment's node, if
// there is one. After an error the controllers take turns. After a timeout the same
// one is called again, up to ten times, since it alone knows of the pending call.
//
// # Clocks
//
// Waits are counted on the monotonic clock, so a step of the wall clock neither
// stretches them nor cuts them short. At format level 1 the store must see a
// deadline end by the wall clock too.
package watcher
