package layers

import (
	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/stats"
)

// Remote is the layers that come by RTDS. Its methods are for the control goroutine.
type Remote struct {
	env  *warm.Env
	feed *warm.Feed[*Keys]
	uses []warm.Use[*Keys]
}

// Remote checks the sources of the RTDS layers in the configuration that s was made from, at which r stands.
func (s *Stack) Remote(env *warm.Env, cfg *bootstrapv3.LayeredRuntime, r config.Report) *Remote {
	remote := &Remote{env: env, feed: warm.NewFeed(env, warm.FeedOptions[*Keys]{
		Kind: "runtime layer", Service: "RTDS", Message: (*runtimev3.Runtime)(nil).ProtoReflect().Descriptor(), Decode: decode, Forget: true,
	})}
	for i, layer := range cfg.GetLayers() {
		rtds, r := layer.GetRtdsLayer(), r.Index("layers", i).At("rtds_layer")
		if rtds == nil {
			continue
		}
		if rtds.GetName() == "" {
			r.Invalid("name", "a name is required")
		}
		remote.uses = append(remote.uses, warm.Use[*Keys]{
			Source: env.Sources.ResolveFor(rtds.GetName(), rtds.GetRtdsConfig(), r.At("rtds_config")), Name: rtds.GetName(),
			Apply:   func(keys *Keys) error { s.set(i, *keys); return nil },
			Removed: func() { s.set(i, nil) },
		})
	}
	return remote
}

func decode(wire []byte, r config.Report) *Keys {
	cfg := new(runtimev3.Runtime)
	if !r.Decode(wire, cfg) {
		return nil
	}
	keys := config.RuntimeKeys(cfg.GetLayer())
	judge(keys, r.At("layer"))
	return &keys
}

// Start has start-up wait for each layer. As in Envoy, that is before any cluster that needs the control plane.
func (r *Remote) Start() {
	for _, use := range r.uses {
		r.env.Require(initmgr.Key{Kind: "runtime layer", Name: use.Name}, initmgr.StaticPrimary, func(c *warm.Candidate) { r.feed.Want(c, use) })
	}
}

// Stats returns the statistics of each layer's subscription.
func (r *Remote) Stats() stats.Table { return r.feed.Stats("runtime.rtds.%s") }

func (s *Stack) set(layer int, keys Keys) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.layers[layer].Keys = keys
	s.publish()
}
