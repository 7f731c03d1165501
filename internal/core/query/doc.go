// Package query answers the questions that the hub, the operator's page and the
// command ask of a state, and that no host needs.
//
// They read a snapshot through these functions and its own methods, and never through
// its rows. So a row can change its shape without a change to any of them.
//
// A query reads only the state that it is given, and returns values that share
// nothing with it. One that explains claims takes a limit, as explaining costs far
// more than reading.
package query
