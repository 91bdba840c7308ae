package main

import (
	"go/parser"
	"go/token"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// If this fails, the code that a fault patches has changed. Update faults.go, and run make mutants.
func TestEveryPatchStillApplies(t *testing.T) {
	files, err := weave("../..", mutants)
	if err != nil {
		t.Fatal(err)
	}
	for path, text := range files {
		if _, err := parser.ParseFile(token.NewFileSet(), path, text, 0); err != nil {
			t.Error(err)
		}
	}
	all := strings.Join(slices.Collect(maps.Values(files)), "")
	for _, m := range mutants {
		if !strings.Contains(all, strconv.Quote(m.name)) {
			t.Errorf("%s changes no function", m.name)
		}
	}
}
