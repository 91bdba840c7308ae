package istio

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strings"
	"sync"
	"unique"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

const (
	canonicalName     = "service.istio.io/canonical-name"
	canonicalRevision = "service.istio.io/canonical-revision"

	maxPeerHeader = 16 << 10
	maxPeerCache  = 512 << 10 // bytes of headers
)

// workload is what the metrics say of one end of a request. Any field may be empty.
type workload struct{ name, namespace, cluster, service, revision, app, version string }

// peer is a decoded x-envoy-peer-metadata header, and an entry of the filter state.
type peer struct {
	workload unique.Handle[workload]
	fields   *structpb.Struct // under the names that expressions use
}

// newPeer reads a node's metadata.
func newPeer(metadata *structpb.Struct, additionalLabels []string) *peer {
	top, labels := metadata.GetFields(), metadata.GetFields()["LABELS"].GetStructValue().GetFields()
	w := workload{
		name: top["WORKLOAD_NAME"].GetStringValue(), namespace: top["NAMESPACE"].GetStringValue(), cluster: top["CLUSTER_ID"].GetStringValue(),
		service: labels[canonicalName].GetStringValue(), revision: labels[canonicalRevision].GetStringValue(),
		app:     cmp.Or(labels["app"].GetStringValue(), labels["app.kubernetes.io/name"].GetStringValue()),
		version: cmp.Or(labels["version"].GetStringValue(), labels["app.kubernetes.io/version"].GetStringValue()),
	}
	fields := texts(map[string]string{
		"name": top["NAME"].GetStringValue(), "type": ownerKind(top["OWNER"].GetStringValue()), "workload": w.name, "namespace": w.namespace,
		"cluster": w.cluster, "service": w.service, "revision": w.revision, "app": w.app, "version": w.version,
	})
	fields.Fields["labels"] = structpb.NewStructValue(only(labels, additionalLabels))
	return &peer{unique.Make(w), fields}
}

// ownerKind finds "deployment" in "kubernetes://apis/apps/v1/namespaces/books/deployments/shelf".
func ownerKind(owner string) string {
	parts := strings.Split(owner, "/")
	if len(parts) < 2 {
		return ""
	}
	return strings.TrimSuffix(parts[len(parts)-2], "s")
}

// texts makes a Struct of the values that are not empty.
func texts(values map[string]string) *structpb.Struct {
	s := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for key, value := range values {
		if value != "" {
			s.Fields[key] = structpb.NewStringValue(value)
		}
	}
	return s
}

// only makes a Struct of those keys that hold a text.
func only(fields map[string]*structpb.Value, keys []string) *structpb.Struct {
	values := map[string]string{}
	for _, key := range keys {
		values[key] = fields[key].GetStringValue()
	}
	return texts(values)
}

// Struct returns the fields, for expressions.
func (p *peer) Struct() *structpb.Struct { return p.fields }

// String returns the fields as "name=value,...", for logs.
func (p *peer) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(p.fields.GetFields())) {
		if value := p.fields.GetFields()[key].GetStringValue(); value != "" {
			pairs = append(pairs, key+"="+value)
		}
	}
	return strings.Join(pairs, ",")
}

// encodePeer makes the header from a node's metadata, most of which is not for peers to see.
func encodePeer(metadata *structpb.Struct, additionalLabels []string) (string, error) {
	labels := append([]string{canonicalName, canonicalRevision, "app", "version", "app.kubernetes.io/name", "app.kubernetes.io/version"}, additionalLabels...)
	shown := only(metadata.GetFields(), []string{"NAME", "NAMESPACE", "WORKLOAD_NAME", "CLUSTER_ID", "OWNER"})
	shown.Fields["LABELS"] = structpb.NewStructValue(only(metadata.GetFields()["LABELS"].GetStructValue().GetFields(), labels))
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(shown)
	return base64.StdEncoding.EncodeToString(wire), err
}

// decodePeer returns nil if the header is malformed.
func decodePeer(header string, additionalLabels []string) *peer {
	wire, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(header, "="))
	var metadata structpb.Struct
	if err != nil || (proto.UnmarshalOptions{RecursionLimit: 32}).Unmarshal(wire, &metadata) != nil {
		return nil
	}
	return newPeer(&metadata, additionalLabels)
}

// peerCache remembers decoded headers. Its key is the whole header: by the id alone, one client could relabel another.
type peerCache struct {
	additionalLabels []string

	mu    sync.RWMutex
	peers map[string]*peer
	size  int
}

// get returns nil if the header is empty, too long or malformed.
func (c *peerCache) get(header string) *peer {
	if header == "" || len(header) > maxPeerHeader {
		return nil
	}
	c.mu.RLock()
	p := c.peers[header]
	c.mu.RUnlock()
	if p != nil {
		return p
	}
	p = decodePeer(header, c.additionalLabels)
	if p == nil {
		return nil
	}
	const overhead = 512 // of a decoded entry, so that short headers are limited too
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers == nil || c.size > maxPeerCache {
		c.peers, c.size = map[string]*peer{}, 0
	}
	c.peers[strings.Clone(header)] = p
	c.size += len(header) + overhead
	return p
}

// endpointWorkload reads what istiod notes on an endpoint: "workload;namespace;service;revision;cluster".
func endpointWorkload(text string) workload {
	parts := strings.Split(text, ";")
	if len(parts) < 5 {
		return workload{}
	}
	return workload{name: parts[0], namespace: parts[1], service: parts[2], revision: parts[3], cluster: parts[4]}
}
