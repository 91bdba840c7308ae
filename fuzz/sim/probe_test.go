package sim

import (
	"context"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	listeners "github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/upstream"
)

// servingSpec reads back what [cluster] put in the version that serves.
func servingSpec(c *upstream.Cluster) string {
	_, _, cookies := c.HashPolicy().Hash(&http.Request{RemoteAddr: "127.0.0.1:1"}, new(upstream.Downstream))
	name, _, _ := strings.Cut(cookies[0], "=")
	return string(must(hex.DecodeString(strings.TrimPrefix(name, "is"))))
}

// probe is a network filter that tells each client its label, and the revisions of its route table and secret.
func probe(fc *listeners.FilterContext, config *anypb.Any) (listeners.Filter, error) {
	text := new(wrapperspb.StringValue)
	if err := config.UnmarshalTo(text); err != nil {
		return nil, err
	}
	s := must(parseScript("put lds any " + text.Value))[0].spec
	routes, identity := new(listeners.Live[string]), func() string { return "" }
	if s.guard {
		fc.Guard("probe")
	}
	if s.rds != "" {
		routes = listeners.WatchRoutes(fc, listeners.RouteSource{Name: s.rds, Source: source(s.timeout), StatPrefix: "probe"},
			func(r listeners.Report, table *routev3.RouteConfiguration) (string, error) {
				host := r.Index("virtual_hosts", 0)
				switch table.VirtualHosts[0].Domains[0] {
				case "refused":
					return "", errors.New("the filter refuses these domains")
				case "lacking":
					host.Unsupported("domains", "this domain")
				case "contained":
					host.Unsupported("domains", "this domain")
					host.Contain("the virtual host")
				}
				return table.VirtualHosts[0].Name, nil
			})
	}
	switch secret := (&tlsv3.SdsSecretConfig{Name: s.sds, SdsConfig: source(s.timeout)}); s.sds {
	case "":
	case validation:
		verify := fc.Verifier(secret)
		identity = func() (admitted string) {
			for _, rev := range revisions {
				if name := revision(validation, spec{rev: rev}); verify([]*x509.Certificate{{Raw: []byte(name)}}, x509.ExtKeyUsageClientAuth) == nil {
					admitted += name
				}
			}
			return admitted
		}
	default:
		current := fc.Certificate(secret)
		identity = func() string {
			if c, err := current(); err == nil {
				return c.Leaf.DNSNames[0]
			}
			return ""
		}
	}
	return func(_ context.Context, conn *listeners.Conn) {
		table, _ := routes.Load()
		_, _ = io.WriteString(conn, greeting(text.Value, table, identity())) // the client reports what it misses
		if conn.Conn.(*visit).stays {
			_, _ = conn.Read(make([]byte, 1)) // until either side ends the connection
		}
	}, nil
}
