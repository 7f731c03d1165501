// Package levels holds the tests that freeze each released format level. A level
// covers behaviour as well as encoding: an entry does for ever what it did in the
// release that wrote it, or the servers of a cluster would part ways during an upgrade.
//
// testdata/levelN.cbor.gz is a corpus of logs, recorded by the release that
// introduced level N. It has the outcome of every entry, the digest of the state
// after it, and a snapshot from the middle of some logs. The logs have three sources:
//
//   - the simulator's histories
//   - a random host (host_test.go), which sends what no scenario can say: syncs, several
//     controllers, changed capabilities, entries with several batches, and times from a
//     clock that steps
//   - the scenario files of volclaimtest, and those in testdata, each of which reaches a
//     rule that could be broken without any other log noticing
//
// Level 1 was recorded at commit 95534d3, with this directory copied into it as it was
// before the random host learnt level 2 (level2_test.go). Each later corpus was recorded by
// the commit that added it. To freeze a level, teach the host its commands, and run this
// once, at the commit that is to be released:
//
//	go test ./internal/test/levels -run TestRecord -record
//
// A corpus is never recorded again. If one fails, the change that broke it needs a
// new level.
package levels
