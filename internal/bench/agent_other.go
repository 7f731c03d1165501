//go:build !linux

package main

import (
	"fmt"
	"os"
)

func serveAsChild([]string) bool { return false }

func measureAgent(*report, sizes) {
	fmt.Fprintln(os.Stderr, "bench: the rows on agents are left out, as they need Linux")
}

func measureElection(r *report, size sizes) { measureAgent(r, size) }
