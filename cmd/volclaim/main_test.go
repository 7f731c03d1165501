package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/structs"
)

var program = clitest.Program(newRoot)

func TestVersionAndCompletion(t *testing.T) {
	require.Contains(t, program.Printed(t, "version"), fmt.Sprint("format level ", structs.FormatLevel))
	require.Equal(t, version(), clitest.Parsed[struct{ Version string }](t, program.Printed(t, "version", "--json")).Version)
	require.Contains(t, program.Printed(t, "completion", "bash"), "__start_volclaim")
}
