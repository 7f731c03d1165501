// Package nodesim plays seeded histories of the real engine, hub and agents on a fake
// clock. All beneath them is simulated: raft, the network, each machine's kernel, a
// plugin, and storage that never refuses a second machine. So are their users: a
// host with its workloads, and an operator who is honest but hasty.
//
//	go test ./internal/test/nodesim -histories 1000
//	go test ./internal/test/nodesim -histories 1 -seed 7 -v
//
// A history draws a few faults from a table, lets them end, and then winds everything
// down. The judge never asks volclaim whether all is well. It goes by the writers' own
// books, and by what is left on the machines and in storage.
//
// A seed fixes the fleet, the faults and their times. It does not fix how goroutines
// interleave or how retries are jittered, so a failure may need -count to show again.
package nodesim
