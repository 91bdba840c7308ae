// Command mutants proves that the checks can fail. It puts known faults back, one at a time, and fails unless each
// compiles and is caught. Run it from the module's root; an argument selects the faults whose names contain it.
//
// The patched files are copies in a temporary directory, which the go command is given as an overlay.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func main() {
	if err := run(strings.Join(os.Args[1:], " ")); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(selection string) error {
	selected := slices.DeleteFunc(slices.Clone(mutants), func(m mutant) bool { return !strings.Contains(m.name, selection) })
	if len(selected) == 0 {
		return fmt.Errorf("no fault is named like %q", selection)
	}
	dir, err := os.MkdirTemp("", "mutants")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	// A check that fails anyway would seem to catch everything.
	checks := map[check]bool{}
	for _, m := range selected {
		for _, c := range m.checks {
			checks[c] = true
		}
	}
	for c := range checks {
		if finding, err := c.run(dir, nil); err != nil || finding != "" {
			return errors.Join(fmt.Errorf("%s does not pass without a fault: %s", c.test, finding), err)
		}
	}
	var failures []error
	for _, m := range selected {
		if err := m.try(dir); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", m.name, err))
		}
	}
	if len(failures) == 0 {
		fmt.Printf("all %d faults were caught\n", len(selected))
	}
	return errors.Join(failures...)
}

func (m mutant) try(dir string) error {
	files, err := m.apply(".")
	if err != nil {
		return err
	}
	fmt.Println(m.name)
	for _, c := range m.checks {
		finding, err := c.run(dir, files)
		if err != nil {
			return err
		}
		if finding == "" {
			return fmt.Errorf("%s did not catch it", c.test)
		}
		fmt.Printf("    caught by %s: %.170s\n", c.test, finding)
	}
	return nil
}

// apply returns the new text of the files that change, by path.
func (m mutant) apply(root string) (map[string]string, error) {
	files := map[string]string{}
	for _, p := range m.patches {
		paths, err := filepath.Glob(filepath.Join(root, p.dir, "*.go"))
		if err != nil {
			return nil, err
		}
		found := 0
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			text, patched := files[path]
			if !patched {
				data, err := os.ReadFile(path)
				if err != nil {
					return nil, err
				}
				text = string(data)
			}
			if n := strings.Count(text, p.old); n > 0 {
				files[path], found = strings.Replace(text, p.old, p.new, 1), found+n
			}
		}
		if found != 1 {
			return nil, fmt.Errorf("%q occurs %d times in %s, and must occur once", p.old, found, p.dir)
		}
	}
	return files, nil
}

// report matches the first two lines of a test's complaint. A crash or a timeout has none, and so proves nothing.
var report = regexp.MustCompile(`(?m)^ +\w+_test\.go:\d+: (.*\n.*)`)

// run returns what the check found with these files in place, or nothing if it passed.
func (c check) run(dir string, files map[string]string) (finding string, err error) {
	overlay, err := writeOverlay(dir, files)
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "check.test")
	if output, err := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", overlay, "-o", binary, c.pkg).CombinedOutput(); err != nil {
		return "", fmt.Errorf("it does not compile: %w\n%s", err, output)
	}
	test := exec.Command(binary, "-test.run=^"+c.test+"$", "-test.timeout=10m")
	test.Dir = c.pkg
	output, err := test.CombinedOutput()
	if err == nil {
		return "", nil
	}
	match := report.FindSubmatch(output)
	if match == nil {
		return "", fmt.Errorf("%s broke down: %w\n%s", c.test, err, output)
	}
	finding, _, _ = strings.Cut(string(match[1]), "Save this")
	return strings.Join(strings.Fields(finding), " "), nil
}

func writeOverlay(dir string, files map[string]string) (string, error) {
	copies := map[string]string{}
	for path, text := range files {
		copies[path] = filepath.Join(dir, fmt.Sprint(len(copies), ".go"))
		if err := os.WriteFile(copies[path], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(struct{ Replace map[string]string }{copies})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, data, 0o600)
}
