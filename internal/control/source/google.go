package source

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	credentialv3 "github.com/envoyproxy/go-control-plane/envoy/config/grpc_credential/v3"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
)

const (
	defaultFactory = "envoy.grpc_credentials.default"
	fileFactory    = "envoy.grpc_credentials.file_based_metadata"
	sslField       = "google_grpc.channel_credentials.ssl_credentials"
)

// google reads a google_grpc service, at which r stands.
func (svc *service) google(g *corev3.GrpcService_GoogleGrpc, r config.Report) {
	svc.name = g.GetTargetUri()
	svc.target(r)
	factory := cmp.Or(g.GetCredentialsFactoryName(), defaultFactory)
	if factory != defaultFactory && factory != fileFactory {
		r.Unsupported("credentials_factory_name", factory)
	}
	ssl := g.GetChannelCredentials().GetSslCredentials()
	if ssl == nil && g.GetChannelCredentials() != nil {
		r.Unsupported("channel_credentials", "channel credentials other than ssl_credentials")
	}
	if ssl != nil || factory == fileFactory { // that factory has TLS by default
		svc.tls = &channelTLS{ssl: ssl}
	}
	for i, call := range g.GetCallCredentials() {
		svc.tokens = append(svc.tokens, parseToken(call, r.Index("call_credentials", i)))
	}
	if len(svc.tokens) > 0 && svc.tls == nil {
		r.Invalid("call_credentials", "are sent only over TLS, so channel_credentials must be set")
	}
	args := g.GetChannelArgs().GetArgs()
	for _, name := range slices.Sorted(maps.Keys(args)) {
		svc.channelArg(name, args[name], r.At("channel_args"))
	}
}

func (svc *service) target(r config.Report) {
	scheme, rest, _ := strings.Cut(svc.name, ":")
	host := svc.name
	switch scheme {
	case "unix":
		svc.network, svc.address, svc.authority = "unix", strings.TrimPrefix(rest, "//"), "localhost"
		return
	case "unix-abstract":
		svc.network, svc.address, svc.authority = "unix", "@"+rest, "localhost"
		return
	case "dns", "ipv4", "ipv6":
		host = strings.TrimPrefix(rest, "///")
	}
	if host == "" || strings.ContainsAny(host, "/,") {
		r.Unsupported("target_uri", fmt.Sprintf("the target %q", svc.name))
	}
	svc.network, svc.address, svc.authority = "tcp", host, host
	if _, _, err := net.SplitHostPort(host); err != nil {
		svc.address = net.JoinHostPort(strings.Trim(host, "[]"), "443")
	}
}

func (svc *service) channelArg(name string, value *corev3.GrpcService_GoogleGrpc_ChannelArgs_Value, r config.Report) {
	number := max(0, min(value.GetIntValue(), math.MaxInt32))
	switch {
	case name == "grpc.keepalive_time_ms":
		svc.keepalive.Time = time.Duration(number) * time.Millisecond
	case name == "grpc.keepalive_timeout_ms":
		svc.keepalive.Timeout = time.Duration(number) * time.Millisecond
	case name == "grpc.max_receive_message_length":
		svc.maxResponse = int(number)
	case name == "grpc.default_authority":
		svc.authority = value.GetStringValue()
	case name == "grpc.ssl_target_name_override" && svc.tls != nil:
		svc.tls.serverName = value.GetStringValue()
	case strings.HasPrefix(name, "grpc.keepalive_"), strings.HasPrefix(name, "grpc.http2."), strings.HasSuffix(name, "_backoff_ms"):
		r.Ignore("args", "the gRPC channel argument "+name)
	default:
		r.Unsupported("args", "the gRPC channel argument "+name)
	}
}

// channelTLS reads its certificates for each handshake, so that files can be rotated.
type channelTLS struct {
	ssl        *corev3.GrpcService_GoogleGrpc_SslCredentials // nil for the system's roots alone
	serverName string                                        // in place of the authority

	credentials.TransportCredentials // gives the methods that a client does not need
}

func (c *channelTLS) transport() credentials.TransportCredentials {
	return &channelTLS{c.ssl, c.serverName, credentials.NewTLS(nil)}
}

func (c *channelTLS) Clone() credentials.TransportCredentials { return c.transport() }

func (c *channelTLS) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	cfg, err := c.config()
	if err != nil {
		return nil, nil, err
	}
	return credentials.NewTLS(cfg).ClientHandshake(ctx, cmp.Or(c.serverName, authority), raw)
}

func (c *channelTLS) config() (*tls.Config, error) {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if source := c.ssl.GetRootCerts(); source != nil {
		roots, err := readData(source)
		cfg.RootCAs = x509.NewCertPool()
		if err == nil && !cfg.RootCAs.AppendCertsFromPEM(roots) {
			err = errors.New("holds no PEM certificate")
		}
		if err != nil {
			return nil, fmt.Errorf("root_certs: %w", err)
		}
	}
	if c.ssl.GetCertChain() == nil && c.ssl.GetPrivateKey() == nil {
		return cfg, nil
	}
	chain, err := readData(c.ssl.GetCertChain())
	if err != nil {
		return nil, fmt.Errorf("cert_chain: %w", err)
	}
	key, err := readData(c.ssl.GetPrivateKey())
	if err != nil {
		return nil, fmt.Errorf("private_key: %w", err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	cfg.Certificates = []tls.Certificate{pair}
	return cfg, err
}

// token is a header whose secret is read for each stream, so that its file can be rotated, or appear late.
type token struct {
	key, prefix string
	secret      *corev3.DataSource
}

func parseToken(call *corev3.GrpcService_GoogleGrpc_CallCredentials, r config.Report) token {
	if text := call.GetAccessToken(); text != "" {
		return token{"authorization", "Bearer ", &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}}
	}
	var cfg credentialv3.FileBasedMetadataConfig
	plugin := call.GetFromPlugin()
	if config.TypeName(plugin.GetTypedConfig()) != proto.MessageName(&cfg) {
		r.Unsupported("", "call credentials other than access_token and "+fileFactory)
		return token{}
	}
	r = r.At("from_plugin.typed_config")
	r.Unpack(plugin.GetTypedConfig(), &cfg)
	t := token{strings.ToLower(cmp.Or(cfg.GetHeaderKey(), "authorization")), cfg.GetHeaderPrefix(), cfg.GetSecretData()}
	if !validKey(t.key) {
		r.Invalid("header_key", "%q is not a valid key of gRPC metadata", t.key)
	}
	if t.secret == nil {
		r.Invalid("secret_data", "is required")
	}
	return t
}

func (t token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	secret, err := readData(t.secret)
	if err != nil {
		return nil, fmt.Errorf("reading the token: %w", err)
	}
	value := t.prefix + strings.TrimSpace(string(secret))
	if !validValue(t.key, value) {
		return nil, errors.New("the token is not printable ASCII")
	}
	return map[string]string{t.key: value}, nil
}

func (token) RequireTransportSecurity() bool { return true }

func readData(source *corev3.DataSource) ([]byte, error) {
	return config.ReadDataSource(source, protoyaml.MaxFileSize)
}
