// Package upgrade tests a rolling upgrade from the last release, with the servers
// and agents of the command volclaim as processes:
//
//	make upgrade
//
// That needs Linux, git and the repository's history, so "go test ./..." skips it.
package upgrade
