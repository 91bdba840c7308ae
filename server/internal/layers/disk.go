package layers

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

const (
	maxValueSize = 64 << 10
	maxDepth     = 16 // of directories, as in Envoy; it also ends a loop of links
	pollInterval = time.Second
)

// disk is a layer with one file for each key: a/b/c holds "a.b.c". It changes when its root, a link, is pointed elsewhere.
type disk struct {
	index           int // among the layers
	root, directory string
	target          string // of the root, before the first reading
}

func newDisk(index int, cfg *bootstrapv3.RuntimeLayer_DiskLayer, serviceCluster string) disk {
	d := disk{index: index, root: cfg.GetSymlinkRoot(), directory: filepath.Join(cfg.GetSymlinkRoot(), cfg.GetSubdirectory())}
	if cfg.GetAppendServiceCluster() {
		d.directory = filepath.Join(d.directory, serviceCluster)
	}
	d.target, _ = filepath.EvalSymlinks(d.root) // empty while it is absent
	return d
}

// read gives no keys for a directory that is absent, as Envoy does.
func (d disk) read(r config.Report) Keys {
	keys := Keys{}
	if _, err := os.Stat(d.directory); errors.Is(err, fs.ErrNotExist) {
		return keys
	}
	r.Fail("", walk(d.directory, "", maxDepth, keys))
	judge(keys, r)
	return keys
}

func walk(directory, prefix string, room int, keys Keys) error {
	if room == 0 {
		return &fs.PathError{Op: "read", Path: directory, Err: errors.New("directories are nested too deep")}
	}
	entries, err := os.ReadDir(directory)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path, key := filepath.Join(directory, entry.Name()), prefix+entry.Name()
		info, err := os.Stat(path)
		switch {
		case err != nil:
		case info.IsDir():
			err = walk(path, key+".", room-1, keys)
		case info.Mode().IsRegular():
			err = readKey(path, key, keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readKey(path, key string, keys Keys) error {
	data, err := config.ReadDataSource(&corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}, maxValueSize)
	if err != nil {
		return err
	}
	var text strings.Builder
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\uFEFF")) {
		if !strings.HasPrefix(line, "#") {
			text.WriteString(line)
		}
	}
	if value := strings.TrimSpace(text.String()); value != "" {
		keys[key] = parse(value)
	}
	return nil
}

// parse reads a fraction, written in YAML or JSON, and leaves anything else as text.
func parse(text string) *structpb.Value {
	fraction := new(structpb.Struct)
	if strings.Contains(text, "numerator") && protoyaml.Unmarshal("", []byte(text), fraction) == nil {
		return structpb.NewStructValue(fraction)
	}
	return structpb.NewStringValue(text)
}

func (d disk) watch(ctx context.Context, changed func()) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for known := d.target; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if target, err := filepath.EvalSymlinks(d.root); err == nil && target != known {
			known = target
			changed()
		}
	}
}
