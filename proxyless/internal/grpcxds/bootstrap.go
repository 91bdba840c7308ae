// Package grpcxds turns gRPC's dialect of xDS into Envoy's: its bootstrap, and the resources that a control plane writes for it.
//
// The messages are the same, but gRPC reads them with other defaults, asks for listeners and clusters by name, and takes its
// certificates from the providers in its bootstrap. A [Dialect] rewrites each resource so that Envoy's rules give gRPC's result.
// What it cannot translate it leaves in place, where it is a lack that closes its part.
package grpcxds

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	credentialv3 "github.com/envoyproxy/go-control-plane/envoy/config/grpc_credential/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// bootstrap has the fields that count. As in gRPC, others are no error.
type bootstrap struct {
	Servers        []xdsServer          `json:"xds_servers"`
	Node           json.RawMessage      `json:"node"`
	Providers      map[string]provider  `json:"certificate_providers"`
	ServerTemplate string               `json:"server_listener_resource_name_template"`
	ClientTemplate string               `json:"client_default_listener_resource_name_template"`
	Authorities    map[string]authority `json:"authorities"`
}

type authority struct {
	Servers        []xdsServer `json:"xds_servers"`
	ClientTemplate string      `json:"client_listener_resource_name_template"`
}

type xdsServer struct {
	URI      string        `json:"server_uri"`
	Channel  []credentials `json:"channel_creds"`
	Call     []credentials `json:"call_creds"`
	Features []string      `json:"server_features"`
}

type credentials struct {
	Type   string `json:"type"`
	Config files  `json:"config"`
}

type provider struct {
	Plugin string `json:"plugin_name"`
	Config files  `json:"config"`
}

// files is the configuration of every kind of credentials that is known.
type files struct {
	Certificate string `json:"certificate_file"`
	Key         string `json:"private_key_file"`
	CA          string `json:"ca_certificate_file"`
	BundleMap   string `json:"spiffe_trust_bundle_map_file"`
	Token       string `json:"jwt_token_file"`
}

func (f files) check() error {
	switch {
	case f.BundleMap != "":
		return fmt.Errorf("spiffe_trust_bundle_map_file: %w", errors.ErrUnsupported)
	case (f.Certificate == "") != (f.Key == ""):
		return errors.New("certificate_file and private_key_file go together")
	}
	return nil
}

// Dialect is one of gRPC's bootstraps. It is safe for concurrent use.
type Dialect struct {
	// Envoy is the same bootstrap for a server. It subscribes to nothing.
	Envoy *bootstrapv3.Bootstrap
	// Log is told what has no effect, and why a resource cannot be translated. Set it before the first use.
	Log *slog.Logger

	source  bootstrap
	ignored []string // the fields that have no effect
}

// FromEnvironment returns the bootstrap that gRPC would read, and where it is from.
func FromEnvironment() (name string, data []byte, err error) {
	if path := os.Getenv("GRPC_XDS_BOOTSTRAP"); path != "" {
		data, err := protoyaml.ReadFile(path)
		if err != nil {
			return "", nil, fmt.Errorf("GRPC_XDS_BOOTSTRAP: %w", err)
		}
		return path, data, nil
	}
	if text := os.Getenv("GRPC_XDS_BOOTSTRAP_CONFIG"); text != "" {
		return "GRPC_XDS_BOOTSTRAP_CONFIG", []byte(text), nil
	}
	return "", nil, errors.New("there is no path of a bootstrap, and neither GRPC_XDS_BOOTSTRAP nor GRPC_XDS_BOOTSTRAP_CONFIG is set")
}

func decode[T any](data []byte) (v T, err error) {
	err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &v)
	return v, err
}

// Is reports whether a bootstrap is gRPC's, and not Envoy's.
func Is(data []byte) bool {
	top, _ := decode[map[string]json.RawMessage](data) // what is not JSON is not gRPC's
	return top["xds_servers"] != nil
}

// Parse reads a bootstrap, and no file that it names.
func Parse(data []byte) (*Dialect, error) {
	b, err := decode[bootstrap](data)
	if err != nil {
		return nil, err
	}
	if err := b.check(); err != nil {
		return nil, err
	}
	node := new(corev3.Node)
	if len(b.Node) > 0 && string(b.Node) != "null" {
		if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(b.Node, node); err != nil {
			return nil, fmt.Errorf("node: %w", err)
		}
	}
	node.ClientFeatures = append(node.ClientFeatures, "envoy.lb.does_not_support_overprovisioning")
	ads := &corev3.ApiConfigSource{ApiType: corev3.ApiConfigSource_GRPC, SetNodeOnFirstMessageOnly: true}
	for i, s := range b.Servers {
		service, err := s.service()
		if err != nil {
			return nil, fmt.Errorf("xds_servers[%d].%w", i, err)
		}
		ads.GrpcServices = append(ads.GrpcServices, &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_GoogleGrpc_{GoogleGrpc: service}})
	}
	return &Dialect{
		Envoy:  &bootstrapv3.Bootstrap{Node: node, DynamicResources: &bootstrapv3.Bootstrap_DynamicResources{AdsConfig: ads}},
		source: b, ignored: append(unknownFields(data), b.ignored()...),
	}, nil
}

func (b *bootstrap) check() error {
	switch {
	case len(b.Servers) == 0:
		return errors.New("xds_servers: a control plane is required")
	case len(b.Servers) > 2:
		return fmt.Errorf("xds_servers: more than one to fall back on: %w", errors.ErrUnsupported)
	}
	for _, name := range slices.Sorted(maps.Keys(b.Authorities)) {
		if own := b.Authorities[name].Servers; len(own) > 0 && !slices.EqualFunc(own, b.Servers[:min(len(own), len(b.Servers))], xdsServer.sameAs) {
			return fmt.Errorf("authorities[%q].xds_servers: a control plane of its own: %w", name, errors.ErrUnsupported)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.Providers)) {
		if p := b.Providers[name]; p.Plugin == fileWatcher && p.Config.check() != nil {
			return fmt.Errorf("certificate_providers[%q].config: %w", name, p.Config.check())
		}
	}
	return nil
}

// sameAs reports whether two servers are reached in the same way.
func (s xdsServer) sameAs(other xdsServer) bool {
	return s.URI == other.URI && slices.Equal(s.Channel, other.Channel) && slices.Equal(s.Call, other.Call)
}

// service begins its error with the name of a field.
func (s xdsServer) service() (*corev3.GrpcService_GoogleGrpc, error) {
	g := &corev3.GrpcService_GoogleGrpc{TargetUri: strings.TrimPrefix(s.URI, "passthrough:///"), StatPrefix: "xds"}
	if s.URI == "" {
		return nil, errors.New("server_uri: is required")
	}
	i := slices.IndexFunc(s.Channel, func(c credentials) bool { return c.Type == "insecure" || c.Type == "tls" || c.Type == "google_default" })
	if i < 0 || s.Channel[i].Type == "google_default" { // the next might be insecure, which gRPC would not have chosen
		return nil, fmt.Errorf("channel_creds: a type other than insecure and tls: %w", errors.ErrUnsupported)
	}
	if c := s.Channel[i]; c.Type == "tls" {
		if err := c.Config.check(); err != nil {
			return nil, fmt.Errorf("channel_creds[%d].config: %w", i, err)
		}
		g.ChannelCredentials = &corev3.GrpcService_GoogleGrpc_ChannelCredentials{
			CredentialSpecifier: &corev3.GrpcService_GoogleGrpc_ChannelCredentials_SslCredentials{SslCredentials: &corev3.GrpcService_GoogleGrpc_SslCredentials{
				RootCerts: file(c.Config.CA), CertChain: file(c.Config.Certificate), PrivateKey: file(c.Config.Key),
			}},
		}
	}
	for i, c := range s.Call {
		if c.Type != "jwt_token_file" { // as in gRPC
			continue
		}
		if c.Config.Token == "" {
			return nil, fmt.Errorf("call_creds[%d].config.jwt_token_file: is required", i)
		}
		if g.GetChannelCredentials() == nil {
			return nil, fmt.Errorf("call_creds[%d]: a token needs channel_creds of the type tls", i)
		}
		g.CallCredentials = append(g.CallCredentials, bearer(c.Config.Token))
	}
	return g, nil
}

func bearer(path string) *corev3.GrpcService_GoogleGrpc_CallCredentials {
	return &corev3.GrpcService_GoogleGrpc_CallCredentials{CredentialSpecifier: &corev3.GrpcService_GoogleGrpc_CallCredentials_FromPlugin{
		FromPlugin: &corev3.GrpcService_GoogleGrpc_CallCredentials_MetadataCredentialsFromPlugin{
			Name: "envoy.grpc_credentials.file_based_metadata",
			ConfigType: &corev3.GrpcService_GoogleGrpc_CallCredentials_MetadataCredentialsFromPlugin_TypedConfig{
				TypedConfig: pack(&credentialv3.FileBasedMetadataConfig{SecretData: file(path), HeaderPrefix: "Bearer "}),
			},
		},
	}}
}

// file returns nil for no path.
func file(path string) *corev3.DataSource {
	if path == "" {
		return nil
	}
	return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
}

// ClientListener names the listener of a target.
func (d *Dialect) ClientListener(target string) string {
	return fill(cmp.Or(d.source.ClientTemplate, "%s"), target)
}

// ServerListener names the listener of an address.
func (d *Dialect) ServerListener(address string) (string, error) {
	if d.source.ServerTemplate == "" {
		return "", errors.New("the bootstrap has no server_listener_resource_name_template")
	}
	return fill(d.source.ServerTemplate, address), nil
}

func fill(template, value string) string {
	if strings.HasPrefix(template, "xdstp:") {
		value = url.PathEscape(value)
	}
	return strings.ReplaceAll(template, "%s", value)
}
