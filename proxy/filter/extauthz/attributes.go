package extauthz

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/identity"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

// disclosure is what a gRPC service is told about a client's connection.
type disclosure struct {
	certificate, session bool
	labels               map[string]string
	namespaces           []string
}

// disclosureConfig is what the configurations of the two filters have in common.
type disclosureConfig interface {
	GetIncludePeerCertificate() bool
	GetIncludeTlsSession() bool
	GetBootstrapMetadataLabelsKey() string
	GetMetadataContextNamespaces() []string
}

func newDisclosure(cfg disclosureConfig, node *corev3.Node) disclosure {
	d := disclosure{cfg.GetIncludePeerCertificate(), cfg.GetIncludeTlsSession(), map[string]string{}, cfg.GetMetadataContextNamespaces()}
	for key, value := range node.GetMetadata().GetFields()[cfg.GetBootstrapMetadataLabelsKey()].GetStructValue().GetFields() {
		d.labels[key] = value.GetStringValue()
	}
	return d
}

func (d *disclosure) attributes(info *stream.Info) *authv3.AttributeContext {
	peer := info.Peer
	a := &authv3.AttributeContext{
		Source: &authv3.AttributeContext_Peer{Address: listen.Address{IP: info.Client}.Proto()},
		Destination: &authv3.AttributeContext_Peer{
			Address: listen.Address{IP: peer.Local}.Proto(), Principal: telemetry.Text(identity.Principal(peer.Certificate)), Labels: d.labels,
		},
		MetadataContext: &corev3.Metadata{FilterMetadata: choose(d.namespaces, peer.Metadata, info.Metadata)},
	}
	if peer.Validated() { // a name that nobody vouches for is no identity
		a.Source.Principal = telemetry.Text(identity.Principal(peer.ClientCertificate()))
	}
	if d.certificate {
		a.Source.Certificate = identity.EscapedPEM(peer.ClientCertificate())
	}
	if d.session && peer.ServerName != "" {
		a.TlsSession = &authv3.AttributeContext_TLSSession{Sni: telemetry.Text(peer.ServerName)}
	}
	return a
}

// choose returns the named entries of the sources. A later source wins.
func choose[V any](names []string, sources ...map[string]V) map[string]V {
	if len(names) == 0 {
		return nil
	}
	chosen := map[string]V{}
	for _, source := range sources {
		for _, name := range names {
			if value, ok := source[name]; ok {
				chosen[name] = value
			}
		}
	}
	return chosen
}

// ingest adds a service's metadata to that of a request or connection.
func ingest(info *stream.Info, namespace string, metadata *structpb.Struct) {
	for key, value := range metadata.GetFields() {
		info.SetMetadata(namespace, key, value)
	}
}
