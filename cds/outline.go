package cds

import (
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/upstream/assignment"
)

// outline is an encoded cluster, divided into the texts that name its service and all the rest. Those texts are checked
// here, and no other rule depends on more than whether they are empty. So two clusters with one key have the same findings.
type outline struct {
	// key is the other fields as they came. A part has its tag, then its own key or whether it is empty, and then a 0.
	key                         []byte
	name, statName, serviceName []byte
	sockets                     []tlsconf.Own // transport_socket, then one for each of transport_socket_matches
}

// part is a message or field on the way to a cluster's own texts.
type part uint8

const (
	other part = iota
	wholeCluster
	clusterName
	statName
	edsConfig
	serviceName
	metadata
	socketMatch
	socket
	socketConfig
	configType
	configValue
	unshared // a cluster that has it is never a model
)

const metadataField = 25

// parts names the delimited fields of each message, by their numbers.
var parts = [...][44]part{
	wholeCluster: {
		1: clusterName, 3: edsConfig, 24: socket, metadataField: metadata, 28: statName, 43: socketMatch,
		8: unshared, 33: unshared, 38: unshared, // health_checks, load_assignment and cluster_type
	},
	edsConfig:    {2: serviceName},
	socketMatch:  {3: socket},
	socket:       {3: socketConfig},
	socketConfig: {1: configType, 2: configValue},
}

// maxOutlined is the size of the largest cluster that is divided.
const maxOutlined = 16 << 10

// read reports whether all was as usual. The outline then points into wire.
func (o *outline) read(wire []byte) bool {
	*o = outline{key: o.key[:0], sockets: append(o.sockets[:0], tlsconf.Own{})}
	return len(wire) <= maxOutlined && o.message(wire, wholeCluster, 0)
}

// message reads one whose TLS context, if it holds one, belongs to the socket with that index.
func (o *outline) message(wire []byte, in part, index int) bool {
	var f xdswire.Field
	var seen [unshared]bool
	isTLS := false
	for len(wire) > 0 {
		var ok bool
		f, wire, ok = xdswire.ReadField(wire)
		if !ok {
			return false
		}
		p := other
		if f.Delimited && f.Number < protowire.Number(len(parts[in])) {
			p = parts[in][f.Number]
		}
		if p == unshared || seen[p] && p != other && p != socketMatch { // a decoder would merge the two
			return false
		}
		seen[p] = true
		if p == configType {
			isTLS = string(f.Value) == tlsconf.UpstreamURL
		}
		if p == other || p == configType || p == configValue && !isTLS {
			o.key = append(o.key, f.Whole...)
			continue
		}
		o.key = append(o.key, f.Tag...)
		if !o.part(f.Value, p, index) {
			return false
		}
		o.key = append(o.key, 0)
	}
	return true
}

func (o *outline) part(wire []byte, p part, index int) (ok bool) {
	switch p {
	case clusterName:
		return o.text(wire, &o.name)
	case statName:
		return o.text(wire, &o.statName)
	case serviceName:
		return o.text(wire, &o.serviceName)
	case metadata:
		return assignment.PlainMetadata(wire)
	case configValue:
		o.key, o.sockets[index], ok = tlsconf.Outline(o.key, wire)
		return ok
	case socketMatch:
		index, o.sockets = len(o.sockets), append(o.sockets, tlsconf.Own{})
	}
	return o.message(wire, p, index)
}

func (o *outline) text(wire []byte, into *[]byte) bool {
	*into, o.key = wire, append(o.key, byte(min(len(wire), 1)))
	return utf8.Valid(wire)
}
