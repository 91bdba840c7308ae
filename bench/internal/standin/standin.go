// Package standin makes a recording load on another machine than its own.
package standin

import (
	"os"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/internal/proto/credential"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/proto/xdswire"
	"github.com/hearth/hearth/internal/recording"
	"github.com/hearth/hearth/internal/test/testcert"
)

// credentials has a text that loads, by the field of a filter that reads one.
var credentials = map[protoreflect.Name]string{
	"users":      "bench:{SHA}" + strings.Repeat("A", 27) + "=",
	"local_jwks": `{"keys": [{"kty": "oct", "alg": "HS256", "k": "` + strings.Repeat("A", 43) + `"}]}`,
}

type key struct{ typeURL, name string }

type completion struct {
	authority *testcert.Cert
	resources []*anypb.Any
	held      map[key]bool
}

// Complete changes resources in place: every source becomes ADS, access logs go nowhere, and certificates are
// generated. So are authorities in files, and key sets and lists of users that are redacted or in files. It adds each secret that they need, and an empty assignment or route table for each
// that is absent. It counts the empty ones.
func Complete(resources []*anypb.Any) (all []*anypb.Any, empty int) {
	c := &completion{authority: testcert.NewCA(), resources: resources, held: map[key]bool{}}
	for _, r := range resources {
		name, _ := xdswire.Name(r.GetValue()) // the server rejects one without
		c.held[key{r.GetTypeUrl(), string(name)}] = true
	}
	for _, r := range resources {
		recording.Walk(r, c.replace)
		for _, need := range recording.References(r) {
			var m proto.Message
			switch need.Type {
			case xdstype.Assignment:
				m = &endpointv3.ClusterLoadAssignment{ClusterName: need.Name}
			case xdstype.RouteTable:
				m = &routev3.RouteConfiguration{Name: need.Name}
			}
			if m != nil && !c.held[key{need.Type.URL, need.Name}] {
				c.add(need.Name, m)
				empty++
			}
		}
	}
	return c.resources, empty
}

func (c *completion) add(name string, m proto.Message) {
	packed := mesh.Pack(m)
	c.held[key{packed.GetTypeUrl(), name}], c.resources = true, append(c.resources, packed)
}

func (c *completion) replace(field protoreflect.Name, m proto.Message) (changed bool) {
	ads := &corev3.ConfigSource_Ads{Ads: new(corev3.AggregatedConfigSource)}
	switch m := m.(type) {
	case *corev3.ConfigSource:
		changed = m.GetAds() == nil
		m.ConfigSourceSpecifier = ads
	case *filev3.FileAccessLog:
		m.Path, changed = os.DevNull, true
	case *corev3.DataSource:
		text, inline := credentials[field], m.GetInlineString()+string(m.GetInlineBytes())
		if text != "" && (inline == "" || inline == credential.Mask) {
			m.Specifier, changed = &corev3.DataSource_InlineString{InlineString: text}, true
		}
	case *tlsv3.SdsSecretConfig:
		if !c.held[key{xdstype.Secret.URL, m.GetName()}] {
			c.add(m.GetName(), c.secret(field, m.GetName()))
		}
		if m.GetSdsConfig() == nil { // it was in the bootstrap
			m.SdsConfig, changed = &corev3.ConfigSource{ConfigSourceSpecifier: ads}, true
		}
	case *tlsv3.TlsCertificate:
		proto.Reset(m)
		proto.Merge(m, c.leaf().Proto())
		changed = true
	case *tlsv3.CertificateValidationContext:
		if m.GetTrustedCa().GetFilename()+m.GetTrustedCa().GetEnvironmentVariable()+m.GetCrl().GetFilename() != "" {
			m.TrustedCa, m.Crl, m.WatchedDirectory, changed = testcert.Inline(c.authority.PEM), nil, nil, true
		}
	}
	return changed
}

// secret makes one of the kind that a field asks for.
func (c *completion) secret(field protoreflect.Name, name string) *tlsv3.Secret {
	if strings.HasPrefix(string(field), "validation_context") {
		return c.authority.Secret(name)
	}
	return c.leaf().Secret(name)
}

func (c *completion) leaf() *testcert.Cert {
	return c.authority.Issue("spiffe://cluster.local/ns/bench/sa/bench")
}
