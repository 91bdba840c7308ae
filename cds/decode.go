package cds

import (
	"bytes"
	"sync"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/recent"
	"github.com/hearth/hearth/upstream/assignment"
)

// The numbers of Cluster's fields, and last of one of TransportSocketMatch.
const (
	connectTimeoutField   = 4
	circuitBreakersField  = 10
	outlierDetectionField = 19
	metadataField         = 25
	commonLBField         = 27
	protocolOptionsField  = 36
	filtersField          = 40
	socketMatchesField    = 43
	matchField            = 2
)

// decoder decodes the clusters of a mesh for less than the usual cost. It leaves out their metadata, which is read
// from the bytes when asked for, and unmarshals only once the fields that they have in common. It is safe for concurrent use.
type decoder struct {
	known recent.List[commonPart]
	spare sync.Pool // of *halves
}

// halves is an encoded cluster, divided.
type halves struct{ own, common []byte }

// maxCommon is the largest common part that is remembered, in bytes.
const maxCommon = 4096

type commonPart struct {
	wire   []byte
	config *clusterv3.Cluster
}

// decode is [config.Report.Decode]. If the cluster is not well formed, it returns what could be read of it. Only the
// result's own fields and its eds_cluster_config may be changed.
func (d *decoder) decode(wire []byte, r config.Report) (cfg *clusterv3.Cluster, ok bool) {
	cfg = d.unmarshal(wire)
	if cfg == nil {
		cfg = new(clusterv3.Cluster)
		return cfg, r.Decode(wire, cfg)
	}
	r.CheckWire(message, wire)
	return cfg, r.Validate(cfg)
}

// unmarshal returns nil for bytes that the ordinary decoder must judge.
func (d *decoder) unmarshal(wire []byte) *clusterv3.Cluster {
	h, _ := d.spare.Get().(*halves)
	if h == nil {
		h = new(halves)
	}
	defer d.spare.Put(h)
	cfg := new(clusterv3.Cluster)
	if !h.split(wire) || proto.Unmarshal(h.own, cfg) != nil {
		return nil
	}
	part := d.known.Find(func(p *commonPart) bool { return bytes.Equal(p.wire, h.common) })
	if part == nil {
		part = &commonPart{bytes.Clone(h.common), new(clusterv3.Cluster)}
		if proto.Unmarshal(part.wire, part.config) != nil {
			return nil
		}
		if len(h.common) <= maxCommon {
			d.known.Add(part)
		}
	}
	c := part.config
	cfg.ConnectTimeout, cfg.CircuitBreakers, cfg.OutlierDetection = c.GetConnectTimeout(), c.GetCircuitBreakers(), c.GetOutlierDetection()
	cfg.CommonLbConfig, cfg.TypedExtensionProtocolOptions, cfg.Filters = c.GetCommonLbConfig(), c.GetTypedExtensionProtocolOptions(), c.GetFilters()
	if matches := c.GetTransportSocketMatches(); len(matches) > 0 {
		cfg.TransportSocketMatches[0].Match = matches[0].GetMatch()
		cfg.TransportSocketMatches = append(cfg.TransportSocketMatches, matches[1:]...)
	}
	return cfg
}

// split sorts a cluster's fields, and drops metadata that is sure to be valid. It reports whether all was as usual.
func (h *halves) split(wire []byte) bool {
	h.own, h.common = h.own[:0], h.common[:0]
	for matched := false; len(wire) > 0; {
		number, typ, size := protowire.ConsumeField(wire)
		if size < 0 {
			return false
		}
		field := wire[:size]
		wire = wire[size:]
		if typ != protowire.BytesType {
			h.own = append(h.own, field...)
			continue
		}
		switch number {
		case metadataField:
			if !assignment.PlainMetadata(body(field)) {
				return false
			}
		case connectTimeoutField, circuitBreakersField, outlierDetectionField, commonLBField, protocolOptionsField, filtersField:
			h.common = append(h.common, field...)
		case socketMatchesField:
			if matched {
				h.common = append(h.common, field...)
			} else if !h.splitMatch(body(field)) {
				return false
			}
			matched = true
		default:
			h.own = append(h.own, field...)
		}
	}
	return true
}

// splitMatch divides the first socket match. Its criteria are common, but its socket names the cluster's server.
func (h *halves) splitMatch(wire []byte) bool {
	var start, end int // of the criteria
	for at := 0; at < len(wire); {
		number, typ, size := protowire.ConsumeField(wire[at:])
		if size < 0 || number == matchField && (end > 0 || typ != protowire.BytesType) {
			return false
		}
		at += size
		if number == matchField {
			start, end = at-size, at
		}
	}
	h.common = protowire.AppendBytes(protowire.AppendTag(h.common, socketMatchesField, protowire.BytesType), wire[start:end])
	h.own = protowire.AppendVarint(protowire.AppendTag(h.own, socketMatchesField, protowire.BytesType), uint64(len(wire)-(end-start)))
	h.own = append(append(h.own, wire[:start]...), wire[end:]...)
	return true
}

// body returns the value of the length-delimited field with which wire starts.
func body(wire []byte) []byte {
	_, _, tagSize := protowire.ConsumeTag(wire)
	value, _ := protowire.ConsumeBytes(wire[tagSize:])
	return value
}
