// List prints, for each package below the current folder that has tests in bubbles, the arguments with which go test runs
// only those.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"log"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// start stands for the call that starts a bubble. No declaration can have this name.
const start = "bubble.Test"

var testName = regexp.MustCompile(`^(Test|Fuzz)`)

func main() {
	lines, err := list(os.DirFS("."))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(lines, "\n"))
}

func list(tree fs.FS) (lines []string, err error) {
	packages := map[string]users{}
	err = fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		dir := path.Dir(name)
		if packages[dir] == nil {
			packages[dir] = users{}
		}
		packages[dir].add(file)
		return nil
	})
	for _, dir := range slices.Sorted(maps.Keys(packages)) {
		if tests := packages[dir].tests(); len(tests) > 0 {
			lines = append(lines, fmt.Sprintf("./%s -run ^(%s)$", dir, strings.Join(tests, "|")))
		}
	}
	return lines, err
}

// users gives, for each name in a package, the functions and variables that mention it. It knows no types or scopes, so it may
// find a test too many.
type users map[string][]string

func (u users) add(file *ast.File) {
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.FuncDecl:
			u.note(n.Name.Name, n)
			return false
		case *ast.ValueSpec:
			for _, name := range n.Names {
				u.note(name.Name, n)
			}
		}
		return true
	})
}

func (u users) note(user string, declaration ast.Node) {
	ast.Inspect(declaration, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.Ident:
			u[n.Name] = append(u[n.Name], user)
		case *ast.SelectorExpr:
			if x, ok := n.X.(*ast.Ident); ok && x.Name+"."+n.Sel.Name == start {
				u[start] = append(u[start], user)
			}
		}
		return true
	})
}

// tests lists those that start a bubble, also by way of the package's helpers.
func (u users) tests() (tests []string) {
	reached := []string{start}
	for i := 0; i < len(reached); i++ {
		for _, user := range u[reached[i]] {
			if !slices.Contains(reached, user) {
				reached = append(reached, user)
			}
		}
	}
	return slices.DeleteFunc(slices.Sorted(slices.Values(reached)), func(name string) bool { return !testName.MatchString(name) || name == "TestMain" })
}
