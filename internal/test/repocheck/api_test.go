package repocheck

import (
	"flag"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

var (
	update     = flag.Bool("update", false, "rewrite the generated files")
	unrecorded = flag.Bool("unrecorded", false, "list the declarations that api.txt lacks")
)

// wiring is what package server drives and no other program can: each is made from, or by, internal types.
var wiring = []string{"cds.", "eds.", "lds.NewManager", "lds.Manager", "upstream.NewManager", "upstream.Manager", "upstream.Version"}

// TestAPI checks api.txt, which has the declarations that the docs and examples of a release show. With -unrecorded
// and -v it lists all others.
func TestAPI(t *testing.T) {
	recorded, current := strings.FieldsFunc(read(t, root+"/api.txt"), func(r rune) bool { return r == '\n' || r == '\r' }), api(t)
	for _, line := range recorded {
		if !slices.Contains(current, line) {
			t.Errorf("a released program may use this, which is gone: %s", line)
		}
	}
	for _, line := range current {
		switch {
		case strings.Contains(line, "/internal/"):
			t.Errorf("an internal type is in the API: %s", line)
		case *unrecorded && !slices.Contains(recorded, line):
			t.Log(line)
		}
	}
}

// api lists the exported declarations of the public packages, one fact to a line.
func api(t *testing.T) (lines []string) {
	var public []string
	for path := range imports(t, "Imports") {
		if top, _ := layer(path); top > 0 && !strings.Contains(path, "/internal") {
			public = append(public, module+path[1:])
		}
	}
	exports := map[string]string{}
	for line := range strings.Lines(compile(t, "list", append([]string{"-export", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range public {
		pkg, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			full := strings.TrimPrefix(path, module+"/") + "." + name
			if token.IsExported(name) && !slices.ContainsFunc(wiring, func(w string) bool { return strings.HasPrefix(full, w) }) {
				for _, fact := range facts(pkg.Scope().Lookup(name)) {
					lines = append(lines, full+fact)
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func facts(object types.Object) []string {
	spell := func(t types.Type) string {
		return types.TypeString(withoutNames(t), func(p *types.Package) string {
			switch {
			case strings.Contains(p.Path(), "/internal/"):
				return p.Path()
			case strings.HasPrefix(p.Path(), module): // so that a type may move, if its old name stands for it
				return ""
			}
			return p.Name()
		})
	}
	if c, ok := object.(*types.Const); ok {
		return []string{" const " + spell(c.Type()) + " = " + c.Val().ExactString()}
	}
	named, ok := types.Unalias(object.Type()).(*types.Named)
	if _, isType := object.(*types.TypeName); !ok || !isType {
		return []string{" " + spell(object.Type())}
	}
	var list []string
	if s, ok := named.Underlying().(*types.Struct); ok {
		list = append(list, " struct")
		for field := range s.Fields() {
			if field.Exported() {
				list = append(list, "."+field.Name()+" "+spell(field.Type()))
			}
		}
	} else { // an interface stands on one line, because adding a method breaks those who implement it
		list = append(list, " type "+spell(named.Underlying()))
	}
	for method := range named.Methods() {
		if method.Exported() {
			list = append(list, "."+method.Name()+" method of "+spell(method.Signature().Recv().Type())+" "+spell(method.Type()))
		}
	}
	return list
}

// withoutNames drops the names of a plain function's parameters, which callers do not depend on.
func withoutNames(t types.Type) types.Type {
	s, ok := t.(*types.Signature)
	if !ok || s.TypeParams().Len() > 0 {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", withoutNames(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(s.Params()), strip(s.Results()), s.Variadic())
}
