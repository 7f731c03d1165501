package extract

import (
	"cmp"
	"fmt"
	"go/build"
	"path/filepath"
	"strings"
	"unicode"
)

const goTest = `package %s_test

import (
	"testing"

	"github.com/volclaim/volclaim/volclaimtest"
)

func Test%s(t *testing.T) {
	volclaimtest.New(t, volclaimtest.Config{}).Play(%s)
}
`

// GoTest returns the scenario as the Go file at path, whose name ends in _test.go.
// The test is named after the file, and joins the package in its directory.
func (r Result) GoTest(path string) string {
	// The name is set even if some file there has an error.
	existing, _ := build.ImportDir(filepath.Dir(path), 0)

	var name strings.Builder
	separator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	for word := range strings.FieldsFuncSeq(strings.TrimSuffix(filepath.Base(path), "_test.go"), separator) {
		letters := []rune(word)
		name.WriteString(string(unicode.ToUpper(letters[0])) + string(letters[1:]))
	}
	if name.String() == "Main" { // TestMain is not a test
		name.WriteString("Incident")
	}
	return fmt.Sprintf(goTest, cmp.Or(existing.Name, "incidents"), name.String(), "`\n"+r.Text+"`")
}
