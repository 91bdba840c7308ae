// Command mutants proves that the checks can fail. It puts known faults back, one at a time, and fails unless each
// is caught. Run it from the module's root; an argument selects the faults whose names contain it.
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
	built, err := build(dir, selected)
	if err != nil {
		return err
	}

	// A check that fails anyway would seem to catch everything.
	for c, binary := range built {
		if finding, err := c.run(binary, ""); err != nil || finding != "" {
			return errors.Join(fmt.Errorf("%s does not pass without a fault: %s", c.test, finding), err)
		}
	}
	var failures []error
	for _, m := range selected {
		if err := m.try(built); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", m.name, err))
		}
	}
	if len(failures) == 0 {
		fmt.Printf("all %d faults were caught\n", len(selected))
	}
	return errors.Join(failures...)
}

// build returns the test binary of each check that the faults name.
func build(dir string, faults []mutant) (map[check]string, error) {
	files, err := weave(".", faults)
	if err != nil {
		return nil, err
	}
	overlay, err := writeOverlay(dir, files)
	if err != nil {
		return nil, err
	}
	built, args := map[check]string{}, []string{"test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", overlay, "-o", dir}
	for _, m := range faults {
		for _, c := range m.checks {
			built[c], args = filepath.Join(dir, filepath.Base(c.pkg)+".test"), append(args, c.pkg)
		}
	}
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("the faults do not compile: %w\n%s", err, output)
	}
	return built, nil
}

func (m mutant) try(built map[check]string) error {
	fmt.Println(m.name)
	for _, c := range m.checks {
		finding, err := c.run(built[c], m.name)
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

// report matches the first two lines of a test's complaint. A crash or a timeout has none, and so proves nothing.
var report = regexp.MustCompile(`(?m)^ +\w+_test\.go:\d+: (.*\n.*)`)

// run returns what the check found with the named fault in force, or nothing if it passed.
func (c check) run(binary, fault string) (finding string, err error) {
	test := exec.Command(binary, "-test.run=^"+c.test+"$", "-test.timeout=10m", "-test.failfast")
	test.Dir, test.Env = c.pkg, append(os.Environ(), switchVariable+"="+fault)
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

func writeOverlay(dir string, files sources) (string, error) {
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
