// Package work says what a site needs next, and holds the commands with which
// the watcher reports on it.
//
// The store, the watcher and the explanations all read the same [Survey], so
// what is explained is what is waited for.
package work
