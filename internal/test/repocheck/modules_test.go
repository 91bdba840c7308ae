package repocheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

const modulesIntroduction = `<!-- Generated from the packages' imports by: make generate -->

# Modules

These are the other modules that a program links on Linux when it imports a package. A test fails when the list changes.

| Package | Modules | Those of | And |
|---|---|---|---|
`

// linked is what importing a package brings in. Both lists are sorted.
type linked struct{ modules, packages []string }

// publicPackages describes each package that a user can import.
func publicPackages(t *testing.T) map[string]linked {
	out := run(t, root, []string{"GOOS=linux"}, "go", "list", "-deps", "-f",
		`{{if .Module}}{{.ImportPath}} {{.Module.Path}} {{.Name}} {{join .Deps " "}}{{end}}`, "./...")
	modules, public := map[string]string{}, map[string]linked{}
	for line := range strings.Lines(out) { // a package follows all that it depends on
		fields := strings.Fields(line)
		path, own := strings.CutPrefix(fields[0], module+"/")
		if !own {
			modules[fields[0]] = fields[1]
			continue
		}
		if top, _ := layer("./" + path); top == 0 || fields[2] == "main" || slices.Contains(strings.Split(path, "/"), "internal") {
			continue
		}
		var l linked
		for _, dep := range fields[3:] {
			if other, own := strings.CutPrefix(dep, module+"/"); own {
				l.packages = append(l.packages, other)
			} else if modules[dep] != "" {
				l.modules = append(l.modules, modules[dep])
			}
		}
		slices.Sort(l.modules)
		public[path] = linked{slices.Compact(l.modules), l.packages}
	}
	return public
}

func TestModulesOfEachPackage(t *testing.T) {
	public := publicPackages(t)
	const released = 20 // the modules of package server at 99d2341
	if got := len(public["server"].modules); got == 0 || got > released*11/10 {
		t.Errorf("package server links %d modules, and may link at most a tenth more than %d: %s", got, released, public["server"].modules)
	}

	var page strings.Builder
	page.WriteString(modulesIntroduction)
	for _, path := range slices.Sorted(maps.Keys(public)) {
		var base string // the public package in it that links the most
		var inBase, more []string
		for _, dep := range public[path].packages {
			if len(public[dep].modules) > len(inBase) {
				base, inBase = "`"+dep+"`", public[dep].modules
			}
		}
		for _, m := range public[path].modules {
			if !slices.Contains(inBase, m) {
				more = append(more, "`"+m+"`")
			}
		}
		fmt.Fprintf(&page, "| `%s` | %d | %s | %s |\n", path, len(public[path].modules), base, strings.Join(more, ", "))
	}
	checkGenerated(t, "docs/reference/modules.md", page.String())
}
