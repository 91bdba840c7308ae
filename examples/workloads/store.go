package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// store stands in for state that outlives the process, such as pinned BPF maps. It holds one type, and only that type's
// callback uses it, so it needs no lock.
type store struct {
	path    string
	records map[string]record
}

type record struct {
	Version string          `json:"version"`
	Value   json.RawMessage `json:"value"`
}

func openStore(path string) (*store, error) {
	s := &store{path: path}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &s.records)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	if s.records == nil {
		s.records = map[string]record{}
	}
	return s, os.MkdirAll(filepath.Dir(path), 0o700)
}

func (s *store) versions() map[string]string {
	versions := make(map[string]string, len(s.records))
	for name, r := range s.records {
		versions[name] = r.Version
	}
	return versions
}

func (s *store) put(name, version string, m proto.Message) error {
	value, err := protojson.Marshal(m)
	if err == nil {
		s.records[name] = record{version, value}
	}
	return err
}

func (s *store) save() error {
	data, err := json.MarshalIndent(s.records, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(s.path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(s.path+".new", s.path)
}
