package project

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/volclaimtest"
)

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return string(data)
}

func firstBlock(t *testing.T, page, language string) string {
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(read(t, page))
	require.NotNil(t, block, "%s has no %s block", page, language)
	return block[1]
}

// goInAnotherModule runs the go command on one file, in a module outside the checkout.
func goInAnotherModule(t *testing.T, name, source string, args ...string) string {
	checkout, err := filepath.Abs(root)
	require.NoError(t, err)
	dir := t.TempDir()
	requirements := strings.Replace(read(t, "go.mod"), "module "+module, "module example.com/app", 1)
	for name, text := range map[string]string{
		"go.mod": requirements + "require " + module + " v0.0.0\nreplace " + module + " => " + strconv.Quote(checkout) + "\n",
		"go.sum": read(t, "go.sum"),
		name:     source,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir, command.Env = dir, append(os.Environ(), "GOWORK=off")
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestTheProgramInTheREADME(t *testing.T) {
	out := goInAnotherModule(t, "main.go", firstBlock(t, "README.md", "go"), "run", ".")
	assert.Regexp(t, `^mounted at /var/lib/volclaim/mount/db-\S+\nthe volume is free\n$`, out)
}

func TestThePageOnTesting(t *testing.T) {
	out := goInAnotherModule(t, "app_test.go", firstBlock(t, "docs/kit.md", "go"), "test", "-v", ".")
	assert.Contains(t, out, "--- PASS")
	volclaimtest.New(t, volclaimtest.Config{}).Play(firstBlock(t, "docs/testing.md", "scenario"))
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	for _, page := range append(pages, root+"/README.md", root+"/CHANGELOG.md") {
		page = strings.TrimPrefix(filepath.ToSlash(page), root+"/")
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(read(t, page), "")
		for _, link := range regexp.MustCompile(`\]\(([^():# ]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(prose, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(filepath.Join(root, target))
			if assert.NoError(t, err, page) && link[2] != "" {
				heading := `(?im)^#+ \W*` + strings.ReplaceAll(link[2], "-", `\W+`) + `\W*$`
				text := strings.ReplaceAll(read(t, target), "'", "") // An anchor leaves out its heading's apostrophes.
				assert.True(t, regexp.MustCompile(heading).MatchString(text), "%s links to %s", page, link[0])
			}
		}
	}
}
