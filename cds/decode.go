package cds

import (
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/extension"
)

// built is a cluster's version, before its assignment and secrets are resolved.
type built struct {
	version *upstream.Version // nil if the cluster is not well formed
	source  extension.Source
	model   *model             // of which it is a copy, or nil
	remains *clusterv3.Cluster // what could be read of one that is not well formed
}

func buildInFull(clusters *upstream.Manager, name string, wire []byte, r config.Report) built {
	cfg, ok := decode(wire, r)
	if !ok {
		return built{remains: cfg}
	}
	if cfg.GetName() != name {
		r.Invalid("name", "%q differs from the name that the resource was sent under", cfg.GetName())
	}
	cfg.Name = name // one copy of the text
	if eds := cfg.GetEdsClusterConfig(); eds != nil && eds.GetServiceName() == name {
		eds.ServiceName = name
	}
	version, source := clusters.Build(cfg, wire, r)
	return built{version: version, source: source}
}

// decode is [config.Report.Decode], but leaves out metadata that is sure to be valid: that is read from the bytes when asked
// for. If the cluster is not well formed, it returns what could be read of it.
func decode(wire []byte, r config.Report) (cfg *clusterv3.Cluster, ok bool) {
	cfg = new(clusterv3.Cluster)
	return cfg, r.Decode(withoutMetadata(wire), cfg)
}

// withoutMetadata empties the first metadata field, if it is plain.
func withoutMetadata(wire []byte) []byte {
	for f, rest, ok := xdswire.ReadField(wire); ok; f, rest, ok = xdswire.ReadField(rest) {
		if f.Number == metadataField && f.Delimited && assignment.PlainMetadata(f.Value) {
			head := wire[:len(wire)-len(rest)-len(f.Whole)+len(f.Tag)]
			return slices.Concat(head, []byte{0}, rest)
		}
	}
	return wire
}
