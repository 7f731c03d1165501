package volclaim_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each Go block of the manual is a quotation from code that is compiled and run.
func TestManualQuotesTheExamples(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	words := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	examples := words(read("example_host_test.go") + read("example_server_test.go") + read("example_provision_test.go") + read("csi/example_test.go") + read("certs/example_test.go") +
		read("service/example_test.go") + read("runner/example_test.go") + read("docs/examples/guest/server.go") + read("hub/example_test.go"))

	blocks := regexp.MustCompile("(?s)```go(.*?)```").FindAllStringSubmatch(read("docs/embedding.md")+read("docs/guests.md")+read("docs/servers.md")+read("docs/upgrading.md")+read("docs/provisioning.md")+read("docs/agents.md")+read("docs/own-agents.md"), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		quoted := strings.Contains(examples, words(block[1]))
		require.True(t, quoted, "no example has%s", block[1])
	}
}
