// Package agenttest tests real agents and hubs together: servers on bolt, mutual TLS
// over loopback, the test plugin on every machine, and a writer on every volume.
//
// A machine's watchdog is a fake that "resets" it by ending its writers and its agent.
// No test opens a real one.
package agenttest
