package project

import (
	"flag"
	"fmt"
	"go/constant"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write the API to api.txt")

// keys are the structs that programs may compare. Any other may gain a slice or a map.
var keys = []string{"VolumeKey", "ClaimKey", "Capability", "Peer"}

const listing = root + "/api.txt"

// TestAPI keeps api.txt equal to the exported API, so that a change to it shows in a diff.
func TestAPI(t *testing.T) {
	present := strings.Join(features(t), "")
	assert.NotRegexp(t, `/internal/|memdb`, present)
	if *update {
		require.NoError(t, os.WriteFile(listing, []byte(present), 0o644))
	}
	listed, err := os.ReadFile(listing)
	require.NoError(t, err)
	assert.Equal(t, string(listed), present, "the API has changed: run this test with -update, and review the diff of api.txt")
}

func features(t *testing.T) []string {
	all := packages(t)
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(all[path].Export) })
	var lines []string
	for path, p := range all {
		if !public(p) {
			continue
		}
		pkg, err := loader.Import(path)
		require.NoError(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, feature := range describe(object) {
					lines = append(lines, pkg.Name()+"."+name+feature+"\n")
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func describe(object types.Object) []string {
	typ := object.Type()
	switch o := object.(type) {
	case *types.Const:
		if o.Val().Kind() == constant.String { // limits and the format level may rise
			return []string{" const " + spell(typ) + " = " + o.Val().ExactString()}
		}
		return []string{" const " + spell(typ)}
	case *types.Var, *types.Func:
		return []string{" " + spell(typ)}
	}

	var lines []string
	switch underlying := typ.Underlying().(type) {
	case *types.Struct:
		if lines = []string{" type struct"}; types.Comparable(typ) && slices.Contains(keys, object.Name()) {
			lines = append(lines, " is comparable")
		}
		for i := range underlying.NumFields() {
			if field := underlying.Field(i); field.Exported() {
				name, _, _ := strings.Cut(reflect.StructTag(underlying.Tag(i)).Get("json"), ",")
				lines = append(lines, strings.TrimSuffix("."+field.Name()+" field "+spell(field.Type())+", in JSON "+name, ", in JSON "))
			}
		}
	case *types.Interface: // on one line, since a new method is a break too
		var methods []string
		for method := range underlying.Methods() {
			methods = append(methods, method.Name()+" "+spell(method.Type()))
		}
		return []string{" type interface { " + strings.Join(methods, "; ") + " }"}
	default:
		lines = []string{" type " + spell(underlying)}
	}
	byValue := types.NewMethodSet(typ)
	for selection := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		method, kind := selection.Obj(), " pointer method "
		if byValue.Lookup(method.Pkg(), method.Name()) != nil {
			kind = " method "
		}
		if method.Exported() {
			lines = append(lines, "."+method.Name()+kind+spell(method.Type()))
		}
	}
	return lines
}

// spell leaves out the names of parameters, which no program depends on.
func spell(typ types.Type) string {
	signature, ok := typ.(*types.Signature)
	if !ok {
		return types.TypeString(typ, func(p *types.Package) string {
			if strings.HasPrefix(p.Path(), module) && !strings.Contains(p.Path(), "/internal/") {
				return p.Name()
			}
			return p.Path()
		})
	}
	list := func(tuple *types.Tuple) (names []string) {
		for v := range tuple.Variables() {
			names = append(names, spell(v.Type()))
		}
		return names
	}
	params := list(signature.Params())
	if last := len(params) - 1; signature.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	return fmt.Sprintf("func(%s) (%s)", strings.Join(params, ", "), strings.Join(list(signature.Results()), ", "))
}
