package cds

import (
	"bytes"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/recent"
	"github.com/hearth/hearth/internal/support"
)

// The numbers of Cluster's fields.
const (
	connectTimeoutField   = 4
	circuitBreakersField  = 10
	outlierDetectionField = 19
	metadataField         = 25
	commonLBField         = 27
	protocolOptionsField  = 36
	filtersField          = 40
	socketMatchesField    = 43
)

// decoder decodes the clusters of a mesh for less than the usual cost. It leaves out their metadata, which nothing reads,
// and unmarshals only once the fields that they have in common. It is safe for concurrent use.
type decoder struct{ known recent.List[commonPart] }

type commonPart struct {
	wire   []byte
	config *clusterv3.Cluster
}

// decode is [support.Report.Decode]. It returns nil if the cluster is not well formed. Only the result's own fields and
// its eds_cluster_config may be changed.
func (d *decoder) decode(wire []byte, r support.Report) *clusterv3.Cluster {
	config := d.unmarshal(wire)
	var ok bool
	if config != nil {
		r.CheckWire(message, wire)
		ok = r.Validate(config)
	} else {
		config = new(clusterv3.Cluster)
		ok = r.Decode(wire, config)
	}
	if !ok {
		return nil
	}
	return config
}

// unmarshal returns nil for bytes that the ordinary decoder must judge.
func (d *decoder) unmarshal(wire []byte) *clusterv3.Cluster {
	var room [1024]byte
	own, common, ok := split(wire, room[:0])
	config := new(clusterv3.Cluster)
	if !ok || proto.Unmarshal(own, config) != nil {
		return nil
	}
	part := d.known.Find(func(p *commonPart) bool { return bytes.Equal(p.wire, common) })
	if part == nil {
		part = &commonPart{bytes.Clone(common), new(clusterv3.Cluster)}
		if proto.Unmarshal(part.wire, part.config) != nil {
			return nil
		}
		if len(common) <= len(room) {
			d.known.Add(part)
		}
	}
	c := part.config
	config.ConnectTimeout, config.CircuitBreakers, config.OutlierDetection = c.GetConnectTimeout(), c.GetCircuitBreakers(), c.GetOutlierDetection()
	config.CommonLbConfig, config.TypedExtensionProtocolOptions, config.Filters = c.GetCommonLbConfig(), c.GetTypedExtensionProtocolOptions(), c.GetFilters()
	config.TransportSocketMatches = append(config.TransportSocketMatches, c.GetTransportSocketMatches()...)
	return config
}

// split sorts a cluster's fields, and drops metadata that is sure to be valid. The first socket match is the cluster's
// own, since it names the server.
func split(wire, room []byte) (own, common []byte, ok bool) {
	own, common = make([]byte, 0, len(wire)), room
	for matched := false; len(wire) > 0; {
		number, typ, size := protowire.ConsumeField(wire)
		if size < 0 || number == metadataField && (typ != protowire.BytesType || !assignment.PlainMetadata(body(wire))) {
			return nil, nil, false
		}
		field := wire[:size]
		if wire = wire[size:]; typ != protowire.BytesType {
			own = append(own, field...)
			continue
		}
		switch number {
		case metadataField:
		case connectTimeoutField, circuitBreakersField, outlierDetectionField, commonLBField, protocolOptionsField, filtersField:
			common = append(common, field...)
		case socketMatchesField:
			if matched {
				common = append(common, field...)
			} else {
				own, matched = append(own, field...), true
			}
		default:
			own = append(own, field...)
		}
	}
	return own, common, true
}

// body returns the value of the length-delimited field with which wire starts.
func body(wire []byte) []byte {
	_, _, tagSize := protowire.ConsumeTag(wire)
	value, _ := protowire.ConsumeBytes(wire[tagSize:])
	return value
}
