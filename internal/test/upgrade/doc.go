// Package upgrade tests a rolling upgrade from the first release, with real processes:
//
//	make upgrade
//
// That needs git and the repository's history, so "go test ./..." skips it.
//
// The files other than tests are a small host, which the test builds twice: against
// today's code, and against the release. So they may use only what the release exports.
package upgrade
