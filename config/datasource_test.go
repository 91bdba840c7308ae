package config

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/prototext"
)

func TestReadDataSource(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"fits": "four", "long": "fives"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	t.Setenv("HEARTH_TEST_SET", "four")
	for text, want := range map[string]string{
		`inline_string: "four"`:                     "four",
		`inline_bytes: "four"`:                      "four",
		`filename: "fits"`:                          "four",
		`environment_variable: "HEARTH_TEST_SET"`:   "four",
		`inline_string: "fives"`:                    "longer than the limit of 4 bytes",
		`filename: "long"`:                          "longer than the limit of 4 bytes",
		`filename: "pipe"`:                          `file "pipe": not a regular file`,
		`filename: "absent"`:                        `file "absent": no such file`,
		`filename: "-----BEGIN KEY"`:                "file [redacted]: ",
		`environment_variable: "HEARTH_TEST_UNSET"`: `environment variable "HEARTH_TEST_UNSET" is not set`,
		``: "a value is required",
	} {
		var source corev3.DataSource
		if err := prototext.Unmarshal([]byte(text), &source); err != nil {
			t.Fatal(err)
		}
		r := NewReport()
		data, ok := r.DataSource("body", &source, 4)
		if ok && string(data) != want || !ok && !strings.HasPrefix(r.Err().Error(), "body: "+want) {
			t.Errorf("%s: got %q and %v, want %s", text, data, r.Err(), want)
		}
	}
}
