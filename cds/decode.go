package cds

import (
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/support"
)

var metadataNumber = message.Fields().ByName("metadata").Number()

// decode is [support.Report.Decode], but may leave out the cluster's metadata: nothing reads it, and in an Istio mesh
// it is half the cost of decoding. It returns nil if the cluster is not well formed.
func decode(wire []byte, r support.Report) *clusterv3.Cluster {
	config, merge := new(clusterv3.Cluster), proto.UnmarshalOptions{Merge: true}
	before, after, found := cutValidMetadata(wire)
	var ok bool
	if found && merge.Unmarshal(before, config) == nil && merge.Unmarshal(after, config) == nil {
		r.CheckWire(message, wire)
		ok = r.Validate(config)
	} else {
		ok = r.Decode(wire, config)
	}
	if !ok {
		return nil
	}
	return config
}

// cutValidMetadata returns the fields around the first metadata, if that is sure to pass validation.
func cutValidMetadata(wire []byte) (before, after []byte, found bool) {
	for rest := wire; len(rest) > 0; {
		number, typ, size := protowire.ConsumeField(rest)
		if size < 0 {
			break
		}
		if number == metadataNumber && typ == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(rest)
			body, _ := protowire.ConsumeBytes(rest[tagSize:])
			return wire[:len(wire)-len(rest)], rest[size:], assignment.PlainMetadata(body)
		}
		rest = rest[size:]
	}
	return nil, nil, false
}
