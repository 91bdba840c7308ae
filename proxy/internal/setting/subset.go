package setting

import (
	"maps"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

const balancingNamespace = "envoy.lb"

// Subset is the criteria of metadata_match fields.
type Subset struct {
	criteria *structpb.Struct
	prepared *upstream.Subset
}

// NewSubset prepares the criteria. Later fields override earlier ones, key by key.
func NewSubset(matches ...*corev3.Metadata) Subset {
	var s Subset
	for _, m := range matches {
		s.criteria = merge(s.criteria, m.GetFilterMetadata()[balancingNamespace])
	}
	s.prepared = upstream.NewSubset(s.criteria)
	return s
}

// merge lets the keys of over override those of under. It changes neither.
func merge(under, over *structpb.Struct) *structpb.Struct {
	if len(over.GetFields()) == 0 {
		return under
	}
	merged := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	maps.Copy(merged.Fields, under.GetFields())
	maps.Copy(merged.Fields, over.GetFields())
	return merged
}

// Criteria returns those for a request or connection, or nil. The connection's dynamic metadata, and then the request's,
// override the configured ones.
func (s *Subset) Criteria(info *stream.Info) *upstream.Subset {
	merged := merge(merge(s.criteria, info.Peer.Metadata[balancingNamespace]), info.Metadata[balancingNamespace])
	if merged == s.criteria {
		return s.prepared
	}
	return upstream.NewSubset(merged)
}
