package layers_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/server/internal/layers"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func build(t *testing.T, list string) (*layers.Stack, config.Report) {
	cfg := new(bootstrapv3.LayeredRuntime)
	must(t, protoyaml.Unmarshal("", []byte("layers: "+list), cfg))
	r := (&config.Env{Runtime: new(config.Runtime)}).NewReport(layers.Fields)
	return layers.New(cfg, "web", r), r
}

func TestLaterLayersOverride(t *testing.T) {
	s, r := build(t, "[{name: a, static_layer: {x: 1, y: 1}}, {name: admin, admin_layer: {}}, {name: b, static_layer: {y: 2}}]")
	must(t, r.Err())
	read := func() [2]uint64 { return [2]uint64{r.Runtime().Uint("x", 0), r.Runtime().Uint("y", 0)} }
	must(t, s.Modify(map[string]string{"x": "5", "y": "5"}))
	if got := read(); got != [2]uint64{5, 2} {
		t.Errorf("got %v", got)
	}
	if err := s.Modify(map[string]string{"x": "6", "envoy.reloadable_features.enable_universal_header_validator": "true"}); !errors.Is(err, errors.ErrUnsupported) || read()[0] != 5 {
		t.Errorf("a change with a lack: %v, leaving %v", err, read())
	}
	must(t, s.Modify(map[string]string{"x": ""}))
	if got := read(); got != [2]uint64{1, 2} {
		t.Errorf("after removal: got %v", got)
	}
}

func TestEmptySectionIsAnAdminLayer(t *testing.T) {
	s, r := build(t, "[]")
	must(t, s.Modify(map[string]string{"x": "5"}))
	if got := r.Runtime().Uint("x", 0); got != 5 {
		t.Errorf("got %v", got)
	}
	if err := layers.New(nil, "web", r).Modify(map[string]string{"x": "5"}); err == nil {
		t.Error("there is an admin layer without the section")
	}
}

func TestKeysAreJudgedOneByOne(t *testing.T) {
	_, r := build(t, `[{name: a, static_layer: {canary: 1, re2: {max_program_size.error_level: 9}, envoy.reloadable_features.from_a_later_release: false,
		envoy.reloadable_features.enable_universal_header_validator: true}}]`)
	const want = "layers[0].static_layer.envoy.reloadable_features.enable_universal_header_validator: unsupported"
	if !r.Valid() || r.Err() == nil || !strings.HasPrefix(r.Err().Error(), want) || len(r.Ignored()) != 2 {
		t.Errorf("rejected %v; ignored %v", r.Err(), r.Ignored())
	}
	for _, list := range []string{"[{name: a, static_layer: {x: [1]}}]", "[{name: a, admin_layer: {}}, {name: a, static_layer: {}}]"} {
		if _, r := build(t, list); r.Valid() {
			t.Errorf("%s is accepted", list)
		}
	}
}

func TestDiskLayerFollowsItsLink(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		publish := func(version, text string) {
			must(t, os.MkdirAll(filepath.Join(dir, version, "envoy/web/routing"), 0o700))
			must(t, os.WriteFile(filepath.Join(dir, version, "envoy/web/routing/canary"), []byte(text), 0o600))
			must(t, os.Symlink(version, filepath.Join(dir, "next")))
			must(t, os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "current")))
		}
		publish("v1", "\uFEFF# a comment\r\n10\r\n")
		s, r := build(t, "[{name: disk, disk_layer: {symlink_root: '"+dir+"/current', subdirectory: envoy, append_service_cluster: true}}]")
		must(t, r.Err())
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go s.Watch(ctx)
		expect := func(want config.Chance) {
			t.Helper()
			time.Sleep(2 * time.Second)
			synctest.Wait()
			if got := r.Runtime().Chance("routing.canary", 0); got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		expect(100_000)
		publish("v2", "numerator: 7\ndenominator: MILLION\n")
		expect(7)
		publish("v3", strings.Repeat("1", 1<<20))
		expect(7)
	})
}
