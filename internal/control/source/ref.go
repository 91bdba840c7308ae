package source

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"
	"unique"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/xdstype"
)

const (
	adsKey         = "ads"
	defaultTimeout = 15 * time.Second
)

var (
	adsID       = unique.Make(identity{key: adsKey})
	errRejected = errors.New("the configuration source was rejected")
)

// Ref is a checked configuration source. It is comparable.
type Ref struct {
	Timeout time.Duration // initial_fetch_timeout; 0 is for ever
	File    bool

	apart      bool                    // see [Ref.Apart]
	id         unique.Handle[identity] // shared, since thousands of clusters name the same source
	collection unique.Handle[identity] // with only a key: each other type of handle is compiled anew
}

// identity is all that it takes to open a source.
type identity struct {
	key        string
	file       file
	api        string // an encoded ApiConfigSource
	aggregated bool   // api asks for one stream for all types
	delta      bool   // api is a delta stream
}

// ADS stands for the bootstrap's ads_config.
func ADS() Ref { return Ref{Timeout: defaultTimeout, id: adsID} }

// Key identifies the stream or file. It holds no credentials.
func (r Ref) Key() string {
	if r.id == (unique.Handle[identity]{}) {
		return ""
	}
	if r.apart {
		return r.id.Value().key + " " + r.Collection()
	}
	return r.id.Value().key
}

// Apart gives a locator's source a key of its own, so that a feed does not take it for the wildcard of the same stream.
func (r Ref) Apart() Ref {
	r.apart = true
	return r
}

func digest(data []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(data)) }

// Resolve checks a source, at which r stands. The Ref is of no use if r rejects it.
func (s *Set) Resolve(cs *corev3.ConfigSource, r config.Report) Ref {
	ref := Ref{Timeout: r.Duration("initial_fetch_timeout", cs.GetInitialFetchTimeout(), defaultTimeout)}
	checkVersion(cs.GetResourceApiVersion(), "resource_api_version", r)
	switch spec := cs.GetConfigSourceSpecifier().(type) {
	case *corev3.ConfigSource_Ads:
		ref.id = adsID
		if s.opts.ADS == nil {
			r.Invalid("ads", "the bootstrap has no ads_config")
		}
	case *corev3.ConfigSource_ApiConfigSource:
		ref.id = s.resolveAPI(spec.ApiConfigSource, r.At("api_config_source"))
	case *corev3.ConfigSource_Path:
		ref.File, ref.id = true, resolveFile(file{path: spec.Path}, r.At("path"))
	case *corev3.ConfigSource_PathConfigSource:
		p := spec.PathConfigSource
		f := file{path: p.GetPath(), directory: p.GetWatchedDirectory().GetPath()}
		f.interval = r.Duration("path_config_source.poll_interval", p.GetPollInterval(), 0)
		if p.GetPollInterval() != nil && p.GetWatchedDirectory() != nil {
			r.Invalid("path_config_source.poll_interval", "cannot be set together with watched_directory")
		}
		ref.File, ref.id = true, resolveFile(f, r.At("path_config_source.path"))
	case *corev3.ConfigSource_Self:
		r.Unsupported("self", "a source of type self")
	default:
		r.Invalid("", "needs one of ads, api_config_source and path_config_source")
	}
	return ref
}

// RequireDelta rejects a source that speaks state of the world, for a type that has only delta. The report stands at the source.
func (s *Set) RequireDelta(ref Ref, typ *xdstype.Type, r config.Report) {
	switch {
	case ref.Key() == "", ref.File:
	case ref.id == adsID && s.adsDelta, ref.id.Value().delta:
	default:
		r.Invalid("", "%s needs a source whose api_type is DELTA_GRPC", typ.Service)
	}
}

func checkVersion(v corev3.ApiVersion, field string, r config.Report) {
	if v != corev3.ApiVersion_AUTO && v != corev3.ApiVersion_V3 {
		r.Unsupported(field, "xDS version "+v.String())
	}
}

func resolveFile(f file, r config.Report) (id unique.Handle[identity]) {
	if _, err := statRegular(f.path); err != nil {
		r.Fail("", err)
		return id
	}
	key := "file:" + f.path
	if f != (file{path: f.path}) {
		key += "#" + digest(fmt.Append(nil, f.interval, " ", f.directory))
	}
	return unique.Make(identity{key: key, file: f})
}

func (s *Set) resolveAPI(cfg *corev3.ApiConfigSource, r config.Report) (id unique.Handle[identity]) {
	api, ok := s.checkAPI(cfg, r)
	if !ok {
		return id
	}
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(cfg)
	if err != nil {
		r.Fail("", err)
		return id
	}
	if api.polling != nil {
		return unique.Make(identity{key: "rest:" + api.polling.clusters[0] + "#" + digest(wire), api: string(wire)})
	}
	return unique.Make(identity{key: "grpc:" + api.services[0].name + "#" + digest(wire), api: string(wire), aggregated: api.aggregated, delta: api.delta})
}
