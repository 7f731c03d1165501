// Package faulttest holds only tests. They run real servers, through the public
// API, on loopback and on bolt, and break the network, the disks, the clocks,
// the drivers and the processes. Three of them take longer on request:
//
//	go test ./internal/test/faulttest -v -run TestHistories -rounds=20 [-seed=S]
//	go test ./internal/test/faulttest -v -run TestKilled -kills=200
//	go test ./internal/test/faulttest -v -run TestSlowLinks -largest
//
// A seed fixes the order of the faults, but not the timing of real servers.
package faulttest
