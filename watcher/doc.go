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
// is so for as long as the driver has not returned, even past its timeout and
// into a later epoch of the same store. A machine gets one attach of a plugin at a
// time. A disk that only one node may use gets one attach or detach at a time. A
// shared disk gets many, unless its plugin has answered [structs.ErrBusy] within
// the last hour.
//
// There are wider limits for each machine and plugin. Every machine may have one call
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
// # Waits
//
// Waits are counted on the monotonic clock, so a step of the wall clock neither
// stretches them nor cuts them short. A backoff and the policy's times are dates on
// record, and run on through an election.
//
// A call that got no answer may take effect until its deadline, for which no date is
// believed. It ends the settle time after the call began, or if an earlier watcher made
// it, after this one took over. It ends at once if a [structs.CallTracker] says that the
// call is finished. The watcher then tells the store, which ends no deadline by itself.
//
// After a restore no call begins until one watcher has counted the settle time, or both
// drivers say as a [structs.EpochTracker] that the earlier calls are finished. This, and
// the store's part in deadlines, need format level 3.
//
// # Provisioning
//
// The calls that create, expand, snapshot and delete have limits of their own for
// each plugin, so they keep no claim waiting. A snapshot that is not ready is polled,
// every 30 seconds in the end, and only the answer that it is ready is committed.
//
// # Audits
//
// A [structs.Auditor] is asked for each plugin's listing a
// minute after the watcher takes over, and then at an interval, in maintenance too.
// A difference from the records is committed once two audits in a row have seen it,
// with no call between them that could have changed it. A missing attachment is then
// repaired, and any other difference is left to an operator as a finding, of which
// a plugin has at most 4,096. Only the disks of volumes are looked at, and the disks
// and snapshots that bear a name which this cluster gave.
package watcher
