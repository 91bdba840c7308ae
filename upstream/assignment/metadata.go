package assignment

import (
	"iter"
	"unsafe"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/internal/proto/protoeq"
)

// The namespaces of endpoint metadata that Hearth reads.
const (
	BalancingNamespace       = "envoy.lb"
	TransportSocketNamespace = "envoy.transport_socket_match"
)

// Metadata is a valid, encoded envoy.config.core.v3.Metadata. Compare it with [Metadata.Equal].
type Metadata struct{ wire string }

// SocketMatchOf turns transport_socket_match_criteria into the metadata of an endpoint that would choose alike. Nil gives none.
func SocketMatchOf(criteria *structpb.Struct) (Metadata, error) {
	if criteria == nil {
		return Metadata{}, nil
	}
	return MetadataOf(&corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{TransportSocketNamespace: criteria}})
}

// MetadataOf encodes m, which may be nil.
func MetadataOf(m *corev3.Metadata) (Metadata, error) {
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		return Metadata{}, err
	}
	return Metadata{string(wire)}, nil
}

// IsZero reports whether there is no metadata.
func (m Metadata) IsZero() bool { return m.wire == "" }

// Proto decodes all of the metadata. The result is nil if there is none.
func (m Metadata) Proto() *corev3.Metadata {
	decoded := new(corev3.Metadata)
	if m.IsZero() || proto.Unmarshal(bytesOf(m.wire), decoded) != nil {
		return nil
	}
	return decoded
}

// Struct decodes one namespace of filter_metadata. The result is nil if it is absent.
func (m Metadata) Struct(namespace string) *structpb.Struct {
	wire, ok := lookUp(m.wire, namespace)
	decoded := new(structpb.Struct)
	if !ok || proto.Unmarshal(bytesOf(wire), decoded) != nil {
		return nil
	}
	return decoded
}

// Value returns the value of one key in one namespace. It does not allocate for a string.
func (m Metadata) Value(namespace, key string) (Value, bool) {
	fields, _ := lookUp(m.wire, namespace)
	wire, ok := lookUp(fields, key)
	if !ok {
		return Value{}, false
	}
	return canonical(wire), true
}

// Matches reports whether the namespace has all of the labels.
func (m Metadata) Matches(namespace string, labels []Label) bool {
	for _, l := range labels {
		if v, ok := m.Value(namespace, l.Key); !ok || v != l.Value {
			return false
		}
	}
	return true
}

// Equal reports whether two values mean the same, in whatever order their maps were written.
func (m Metadata) Equal(o Metadata) bool {
	return m.wire == o.wire || reordered(m.wire, o.wire, metadataMap) ||
		protoeq.Equal((*corev3.Metadata)(nil).ProtoReflect().Descriptor(), bytesOf(m.wire), bytesOf(o.wire))
}

// entries yields the key and the encoded value of each entry of the map in field 1 of a Metadata or a Struct. Both
// readers make sure that an entry is its key and then its value, once each.
func entries(wire string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for c := (cursor{wire: wire}); c.more(); {
			tag, entry := c.tag(), cursor{wire: c.bytes()}
			if tag == 1<<3|delimited && !yield(entry.field(1), entry.field(2)) {
				return
			}
		}
	}
}

// lookUp returns the encoded value of a key. Of repeated keys the last counts.
func lookUp(wire, key string) (value string, found bool) {
	for k, v := range entries(wire) {
		if k == key {
			value, found = v, true
		}
	}
	return value, found
}

// bytesOf spares a copy. Nobody may write to the result.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
