package main

import (
	"go/parser"
	"go/token"
	"testing"
)

// If this fails, the code that a fault patches has changed. Update faults.go, and run make mutants.
func TestEveryPatchStillApplies(t *testing.T) {
	for _, m := range mutants {
		files, err := m.apply("../..")
		if err != nil || len(files) == 0 {
			t.Errorf("%s: %d files changed: %v", m.name, len(files), err)
		}
		for path, text := range files {
			if _, err := parser.ParseFile(token.NewFileSet(), path, text, 0); err != nil {
				t.Errorf("%s: %v", m.name, err)
			}
		}
	}
}
