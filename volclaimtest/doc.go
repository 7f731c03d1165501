// Package volclaimtest unit-tests scheduling scenarios. A [Cluster] is the real
// FSM, store, watcher and scheduler, on a fake clock and simulated storage, so a
// four-day outage plays in milliseconds and always in the same way.
//
//	c := volclaimtest.New(t, volclaimtest.Config{})
//	c.AddPlugin(structs.Plugin{ID: "ebs", Attach: true, Stage: true})
//	c.AddNode(volclaimtest.Node{ID: "n1"})
//	c.AddVolume(structs.Volume{ID: "db"})
//	c.Place("a1", "n1", "db")
//	c.Run()
//	c.ExpectClaim("a1", "db", structs.ClaimMounted)
//
// Commands commit at once, but the watcher works only during [Cluster.Run] and
// [Cluster.Wait]. A volume, snapshot or allocation outside the default namespace is
// named "namespace/ID".
//
// The simulated storage keeps its own books. It fails the test on a call out of
// CSI's order, a use that the access mode forbids, a node over its limit, or an
// unmount or detach beneath an allocation that may still run. Every method that
// returns no error fails the test if it is refused or does not hold, and a test
// that fails prints its timeline.
//
// No check can pass by mistake: a name that the test never brought in fails it,
// and so does a [Fault] that never fires.
//
// To test a host's own code, give it [Cluster.Engine].
//
// The same can be written as text: see [RunFile] and [Cluster.Play].
package volclaimtest
