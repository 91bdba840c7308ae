package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/fsnotify/fsnotify"
)

// settle is how long the folder must be quiet before it is read, so that a file
// is not caught between being truncated and written.
const settle = 100 * time.Millisecond

// everyNode gives all nodes the same snapshot.
type everyNode struct{}

func (everyNode) ID(*corev3.Node) string { return "" }

// folder keeps a snapshot cache equal to the last good state of a directory.
// Until there has been one, the cache answers nobody.
type folder struct {
	dir     string // empty for no resources
	log     *slog.Logger
	cache   cachev3.SnapshotCache
	watcher *fsnotify.Watcher // nil if dir is empty
	version string            // of what is served
}

func openFolder(dir string, log *slog.Logger) (*folder, error) {
	// In its ADS mode the cache ignores a request that does not name every
	// resource of the type, so one unused assignment would block all others.
	f := &folder{log: log, cache: cachev3.NewSnapshotCache(false, everyNode{}, nil)}
	if dir != "" {
		f.dir = filepath.Clean(dir)
		if _, err := os.ReadDir(f.dir); err != nil {
			return nil, err
		}
		var err error
		f.watcher, err = fsnotify.NewWatcher()
		if err != nil {
			return nil, err
		}
		if err := f.watcher.Add(f.dir); err != nil {
			f.close()
			return nil, fmt.Errorf("watching %s: %w", f.dir, err)
		}
	}
	f.reload(context.Background())
	return f, nil
}

func (f *folder) close() {
	if f.watcher != nil {
		_ = f.watcher.Close()
	}
}

// follow reloads the folder after each edit, until ctx ends.
func (f *folder) follow(ctx context.Context) {
	if f.watcher == nil {
		return
	}
	rewatch := time.NewTicker(time.Second)
	defer rewatch.Stop()
	var settled <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-f.watcher.Events:
			// Kubernetes updates a mounted ConfigMap by replacing the link ..data.
			if name := filepath.Base(event.Name); isResourceFile(name) || name == "..data" {
				settled = time.After(settle)
			}
		case err := <-f.watcher.Errors:
			f.log.Warn("edits may have been missed; reading the folder again", "error", err)
			settled = time.After(settle)
		case <-rewatch.C:
			// The watch ends when the folder is moved or removed.
			if len(f.watcher.WatchList()) == 0 && f.watcher.Add(f.dir) == nil {
				settled = time.After(settle)
			}
		case <-settled:
			f.reload(ctx)
		}
	}
}

func (f *folder) reload(ctx context.Context) {
	set, err := load(f.dir)
	if err == nil && set.version == f.version {
		return
	}
	var snapshot *cachev3.Snapshot
	if err == nil {
		snapshot, err = cachev3.NewSnapshot(set.version, set.resources)
	}
	if err == nil {
		err = f.cache.SetSnapshot(ctx, everyNode{}.ID(nil), snapshot)
	}
	if err != nil {
		f.log.Error("bad resources; the last good snapshot stays", "version", f.version, "error", err)
		return
	}
	f.version = set.version
	f.log.Info("serving a new snapshot", "version", f.version, "resources", len(set.files))
}
