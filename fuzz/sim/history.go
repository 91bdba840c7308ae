package sim

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

//go:embed testdata/*.txt
var testdata embed.FS

// History is a script that can be played to a [Peer].
type History struct {
	Name   string
	script script
}

// Histories returns the scripts that the simulation keeps as regression tests.
func Histories() (all []History, err error) {
	for _, path := range must(fs.Glob(testdata, "testdata/*.txt")) {
		h, err := ParseHistory(path, string(must(testdata.ReadFile(path))))
		if err != nil {
			return nil, err
		}
		all = append(all, h)
	}
	return all, nil
}

// ParseHistory reads the text of a script's file. It refuses steps that need the inside of a server.
func ParseHistory(path, text string) (History, error) {
	s, err := parseScript(text)
	if err != nil {
		return History{}, fmt.Errorf("%s: %w", path, err)
	}
	if len(s) == 0 {
		return History{}, fmt.Errorf("%s has no step", path)
	}
	for i, step := range s {
		if err := step.playable(); err != nil {
			return History{}, fmt.Errorf("%s: %q: %w", path, step, err)
		}
		s[i].spec.guard = step.typ == lds && step.spec.sds != "" // a peer's listener has its secret for TLS
	}
	return History{strings.TrimSuffix(filepath.Base(path), ".txt"), s}, nil
}

func (s step) playable() error {
	v := s.spec
	switch {
	case s.op == "rush", v.checked, v.redirect, v.guard && v.sds == "", v.sds == validation, v.lack && !wildcard(s.typ):
		return errors.New("only the simulation has rushes, health checks, redirects, guards other than TLS, validation contexts, " +
			"and lacks outside clusters and listeners")
	case s.op != "put" && s.op != "static":
		return nil
	case s.op == "static" && (v.refused() || s.key != staticCluster && s.key != staticListener):
		return fmt.Errorf("the bootstrap can have a valid cluster %s and listener %s", staticCluster.name, staticListener.name)
	case s.typ == lds && !slices.Contains(ports[s.name], v.port):
		return fmt.Errorf("the port must be one of %v", ports[s.name])
	case strings.Trim(v.hosts, "1234") != "":
		return errors.New("hosts are the digits 1 to 4")
	}
	named := v.needs()
	if s.op == "put" {
		named = append(named, s.key)
	}
	if v.dns != "" {
		named = append(named, key{dns, v.dns})
	}
	for _, k := range named {
		if !slices.Contains(names[k.typ], k.name) {
			return fmt.Errorf("the names of %s are %v", k.typ, names[k.typ])
		}
	}
	if v.timeout == "" {
		return nil
	}
	_, err := time.ParseDuration(v.timeout)
	return err
}
