// Command server is one process of the rolling upgrade test.
package main

import (
	"fmt"
	"os"

	"github.com/volclaim/volclaim/internal/test/upgrade"
)

func main() {
	if err := upgrade.Serve(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
