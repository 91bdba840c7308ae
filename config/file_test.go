package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

func TestReadFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "node.yaml")
	var node corev3.Node
	read := func(content string) ([]byte, error) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadFile(path, &node)
	}
	if _, err := ReadFile(path, &node); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if data, err := read("id: web\n"); err != nil || string(data) != "id: web\n" || node.GetId() != "web" {
		t.Errorf("got %q, %v and the node %v", data, err, &node)
	}
	if _, err := read("id: web\ncolour: red\n"); err == nil || !strings.Contains(err.Error(), "node.yaml:2") || !strings.Contains(err.Error(), "colour") {
		t.Errorf("an unknown field gave %v", err)
	}
}
