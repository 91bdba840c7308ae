package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// switchVariable names the fault that is in force in a process.
const switchVariable = "HEARTH_MUTANT"

// sources is the text of the files that differ from those on disk, by path.
type sources map[string]string

func (s sources) read(path string) (string, error) {
	if text, ok := s[path]; ok {
		return text, nil
	}
	data, err := os.ReadFile(path)
	return string(data), err
}

// apply makes a patch, and returns the path of its file.
func (s sources) apply(root string, p patch) (patched string, err error) {
	paths, err := filepath.Glob(filepath.Join(root, p.dir, "*.go"))
	if err != nil {
		return "", err
	}
	found := 0
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		text, err := s.read(path)
		if err != nil {
			return "", err
		}
		if n := strings.Count(text, p.old); n > 0 {
			s[path], patched, found = strings.Replace(text, p.old, p.new, 1), path, found+n
		}
	}
	if found != 1 {
		return "", fmt.Errorf("%q occurs %d times in %s, and must occur once", p.old, found, p.dir)
	}
	return patched, nil
}

// function is the text of a function's results and body, and the place in its file at which the first statement stands.
type function struct {
	results, body string
	start         int
}

func functions(path, text string) (pkg string, found []function, err error) {
	file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution)
	if err != nil {
		return "", nil, err
	}
	part := func(n ast.Node) string { return text[n.Pos()-file.FileStart : n.End()-file.FileStart] }
	for _, decl := range file.Decls {
		if d, ok := decl.(*ast.FuncDecl); ok && d.Body != nil {
			f := function{body: part(d.Body), start: int(d.Body.Lbrace-file.FileStart) + 1}
			if d.Type.Results != nil {
				f.results = part(d.Type.Results)
			}
			found = append(found, f)
		}
	}
	return file.Name.Name, found, nil
}

// detour is a statement that runs f in place of the function in which it stands, if the named fault is in force.
func (f function) detour(name string) string {
	if f.results == "" {
		return fmt.Sprintf("\nif faultInForce == %q { func() %s(); return }\n", name, f.body)
	}
	return fmt.Sprintf("\nif faultInForce == %q { return func() %s %s() }\n", name, f.results, f.body)
}

// weave returns sources that hold all the faults, each behind switchVariable, so that one build serves them all.
func weave(root string, faults []mutant) (sources, error) {
	base := sources{}
	for _, m := range faults {
		for _, p := range m.patches {
			if p.declares() {
				if _, err := base.apply(root, p); err != nil {
					return nil, fmt.Errorf("%s: %w", m.name, err)
				}
			}
		}
	}
	all := detours{}
	for _, m := range faults {
		if err := all.add(root, base, m); err != nil {
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
	}
	for path, in := range all {
		text, _ := base.read(path) // add has read it
		for _, at := range slices.Backward(slices.Sorted(maps.Keys(in.statements))) {
			text = text[:at] + in.statements[at] + text[at:]
		}
		base[path] = text
		base[filepath.Join(filepath.Dir(path), "fault_in_force.go")] = fmt.Sprintf("package %s\nimport \"os\"\nvar faultInForce = os.Getenv(%q)\n", in.pkg, switchVariable)
	}
	return base, nil
}

// detours is what each file gets, by its path.
type detours map[string]insertions

type insertions struct {
	pkg        string
	statements map[int]string // by offset
}

// add notes a detour for each function that a fault changes.
func (d detours) add(root string, base sources, m mutant) error {
	faulty, paths := maps.Clone(base), map[string]bool{}
	for _, p := range slices.DeleteFunc(slices.Clone(m.patches), patch.declares) {
		path, err := faulty.apply(root, p)
		if err != nil {
			return err
		}
		paths[path] = true
	}
	for path := range paths {
		text, err := base.read(path)
		if err != nil {
			return err
		}
		pkg, before, err := functions(path, text)
		if err != nil {
			return err
		}
		_, after, err := functions(path, faulty[path])
		if err != nil {
			return err
		}
		if len(after) != len(before) {
			return fmt.Errorf("it adds or removes a function of %s", path)
		}
		if d[path].statements == nil {
			d[path] = insertions{pkg, map[int]string{}}
		}
		for i, f := range before {
			if after[i].body != f.body {
				d[path].statements[f.start] += after[i].detour(m.name)
			}
		}
	}
	return nil
}

// declares reports whether the patch only adds to a type, which does no harm while its fault is not in force.
func (p patch) declares() bool { return strings.HasPrefix(p.old, "type ") }
