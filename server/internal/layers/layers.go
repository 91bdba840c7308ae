// Package layers builds a server's runtime from the bootstrap's layered_runtime. A later layer overrides an earlier one.
package layers

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
)

// Fields judges layered_runtime. Its keys are judged one by one, as they are read.
var Fields = &config.Fields{Rules: []config.Rule{
	{Message: "envoy.config.bootstrap.v3.LayeredRuntime", Works: "layers"},
	{Message: "envoy.config.bootstrap.v3.RuntimeLayer", Works: "name disk_layer admin_layer rtds_layer",
		Partly: map[string]string{"static_layer": "keys that configuration names, and those under Runtime keys; Envoy's others are reported, or are lacks"}},
	{Message: "envoy.config.bootstrap.v3.RuntimeLayer.RtdsLayer", Works: "name rtds_config"},
	{Message: "envoy.service.runtime.v3.Runtime", Works: "name layer"},
	{Message: "envoy.config.bootstrap.v3.RuntimeLayer.DiskLayer", Works: "symlink_root subdirectory append_service_cluster"},
}}

// Keys is the content of a layer.
type Keys = map[string]*structpb.Value

// Layer is one layer. Its keys are replaced whole, and never changed.
type Layer struct {
	Name string
	Keys Keys
}

// Stack keeps a runtime current with its layers. It suits any goroutine.
type Stack struct {
	runtime *config.Runtime
	log     *slog.Logger
	disks   []disk
	admin   int // the index of the admin layer, or -1

	mu     sync.Mutex
	layers []Layer
}

// New reads the layers into the report's runtime. The service cluster is the node's.
func New(cfg *bootstrapv3.LayeredRuntime, serviceCluster string, r config.Report) *Stack {
	s := &Stack{runtime: r.Runtime(), log: r.Logger(), admin: -1}
	if cfg != nil && len(cfg.GetLayers()) == 0 { // as in Envoy, an empty section stands for an admin layer
		s.layers, s.admin = []Layer{{}}, 0
	}
	for i, layer := range cfg.GetLayers() {
		at := r.Index("layers", i)
		if slices.ContainsFunc(s.layers, func(l Layer) bool { return l.Name == layer.GetName() }) {
			at.Invalid("name", "two layers are named %q", layer.GetName())
		}
		var keys Keys
		switch {
		case layer.GetStaticLayer() != nil:
			keys = config.RuntimeKeys(layer.GetStaticLayer())
			judge(keys, at.At("static_layer"))
		case layer.GetDiskLayer() != nil:
			d := newDisk(i, layer.GetDiskLayer(), serviceCluster)
			s.disks = append(s.disks, d)
			keys = d.read(at.At("disk_layer"))
		case layer.GetAdminLayer() != nil:
			if s.admin >= 0 {
				at.Invalid("admin_layer", "there can be only one")
			}
			s.admin = i
		}
		s.layers = append(s.layers, Layer{layer.GetName(), keys})
	}
	s.publish()
	return s
}

// publish needs the lock, once others know of s.
func (s *Stack) publish() {
	all := Keys{}
	for _, l := range s.layers {
		maps.Copy(all, l.Keys)
	}
	s.runtime.Set(all)
}

// Layers returns the layers as they are now.
func (s *Stack) Layers() []Layer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.layers)
}

// Modify sets keys of the admin layer, and removes those whose value is empty. After an error nothing has changed.
func (s *Stack) Modify(changes map[string]string) error {
	r, given := config.NewReport(), Keys{}
	for key, value := range changes {
		if value != "" {
			given[key] = parse(value)
		}
	}
	if s.admin < 0 {
		r.Invalid("layered_runtime", "there is no admin_layer")
	}
	judge(given, r)
	if err := r.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, value := range s.layers[s.admin].Keys {
		if _, changed := changes[key]; !changed {
			given[key] = value
		}
	}
	s.layers[s.admin].Keys = given
	s.publish()
	return nil
}

// Watch follows the disk layers until ctx ends.
func (s *Stack) Watch(ctx context.Context) {
	var all sync.WaitGroup
	for _, d := range s.disks {
		all.Go(func() { d.watch(ctx, func() { s.reload(d) }) })
	}
	all.Wait()
}

func (s *Stack) reload(d disk) {
	r := config.NewReport()
	keys := d.read(r)
	if err := r.Err(); err != nil {
		s.log.Warn("a runtime layer keeps its last good values", "directory", d.directory, "error", err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.layers[d.index].Keys = keys
	s.publish()
}
