package project

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/volclaim/volclaim"
	root   = "../../.."
)

type listed struct {
	ImportPath, Name, Dir, Export string
	Standard                      bool
	GoFiles, Imports, Deps        []string
}

// short is the path within the module, "." for its root, and empty outside it.
func short(path string) string {
	if path == module {
		return "."
	}
	_, rest, _ := strings.Cut(path, module+"/")
	return rest
}

var goList = sync.OnceValues(func() ([]byte, error) {
	list := exec.Command("go", "list", "-json", "-deps", "-export", "./...")
	list.Dir = root
	return list.Output()
})

// packages returns the module's packages and all that they import, by path.
func packages(t *testing.T) map[string]listed {
	out, err := goList()
	require.NoError(t, err)
	all := map[string]listed{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		require.NoError(t, decoder.Decode(&p))
		all[p.ImportPath] = p
	}
	return all
}

// layers lists packages and folders of packages, from the bottom up. A package may
// import from its own layer and from earlier ones.
var layers = strings.Fields(`
	structs internal/core state scheduler internal/core/codec fsm
	internal/server certs internal/agents/mountdir internal/agents/verb csi internal/agents agent runner watcher fsm/replay . hub internal/admin admin service
	internal/sim volclaimtest cmd internal/bench docs/examples internal/test`)

// layerOf returns the place of the longest entry of layers that holds a package.
func layerOf(name string) int {
	for {
		layer := slices.Index(layers, name)
		if layer >= 0 || !strings.Contains(name, "/") {
			return layer
		}
		name = name[:strings.LastIndex(name, "/")]
	}
}

func TestImportsRunDownward(t *testing.T) {
	for path, p := range packages(t) {
		if short(path) == "" {
			continue
		}
		layer := layerOf(short(path))
		assert.NotEqual(t, -1, layer, "give %s its place among the layers", path)
		for _, imported := range p.Imports {
			if name := short(imported); name != "" {
				assert.LessOrEqual(t, layerOf(name), layer, "%s imports %s, which is above it", path, name)
			}
		}
	}
}

func TestWhatEachPackageLinks(t *testing.T) {
	all := packages(t)
	const grpc, raft, memdb, bolt = "google.golang.org/grpc", "hashicorp/raft", "go-memdb", "bolt"
	for name, banned := range map[string][]string{
		"structs":   {"."}, // any path with a domain
		"csi":       {raft, memdb},
		"agent":     {raft, memdb},
		"state":     {raft},
		"scheduler": {raft},
		"watcher":   {raft},
		"fsm":       {bolt},
	} {
		for _, dependency := range all[module+"/"+name].Deps {
			for _, word := range banned {
				assert.False(t, !all[dependency].Standard && strings.Contains(dependency, word), "%s links %s", name, dependency)
			}
		}
	}
	for path, p := range all {
		if public(p) && !slices.Contains([]string{"csi", "agent", "hub", "service", "runner"}, short(path)) {
			assert.NotContains(t, p.Deps, grpc, path)
			assert.NotContains(t, p.Deps, "github.com/spf13/cobra", path)
		}
	}
}

func TestTheCoreReadsNoClockAndDrawsNoRandomNumber(t *testing.T) {
	all := packages(t)
	core := map[string]bool{module + "/fsm": true, module + "/scheduler": true}
	for _, dependency := range slices.Concat(all[module+"/fsm"].Deps, all[module+"/scheduler"].Deps) {
		if short(dependency) != "" {
			core[dependency] = true
		}
	}
	require.True(t, core[module+"/state"])
	for path := range core {
		for _, imported := range all[path].Imports {
			assert.NotRegexp(t, `(^|/)rand(/|$)|^(os|net|hash/maphash)$`, imported, path)
		}
		for _, name := range all[path].GoFiles {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(all[path].Dir, name), nil, 0)
			require.NoError(t, err)
			for node := range ast.Preorder(file) {
				if selector, ok := node.(*ast.SelectorExpr); ok {
					assert.NotRegexp(t, `^time\.(Now|Since|Until|Sleep|After|Tick|NewT)`, types.ExprString(selector), "%s/%s", path, name)
				}
			}
		}
	}
}

func public(p listed) bool {
	return short(p.ImportPath) != "" && p.Name != "main" && !strings.Contains(p.ImportPath, "/internal/")
}
