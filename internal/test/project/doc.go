// Package project holds the tests of the module as a whole: its imports, its
// exported API, and its manual.
package project
