package source_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
	"github.com/hearth/hearth/xds"
)

const viaCluster = "{api_type: %s, grpc_services: [{envoy_grpc: {cluster_name: cp}}]}"

func both(t *testing.T, f func(t *testing.T, apiType string)) {
	for _, apiType := range []string{"GRPC", "DELTA_GRPC"} {
		t.Run(apiType, func(t *testing.T) { bubble.Test(t, func(t *testing.T) { f(t, apiType) }) })
	}
}

func TestNothingHappensBeforeStart(t *testing.T) {
	t.Setenv("TOKEN", "u")
	both(t, func(t *testing.T, apiType string) {
		p, dir := newPlane(t), filepath.Join(t.TempDir(), "cache")
		s := newSet(t, source.Options{DialCluster: p.dial, CacheDir: dir},
			"{api_type: %s, grpc_services: [{envoy_grpc: {cluster_name: cp}, initial_metadata: [{key: X-Token, value: %q}]}]}", apiType, "t %ENVIRONMENT(TOKEN)% 5%%")
		f := follow(t, s.ADS())
		pass(time.Minute)
		_, err := os.Stat(dir)
		if len(p.heard()) > 0 || !errors.Is(err, os.ErrNotExist) {
			t.Fatalf("calls %v, cache directory: %v", p.heard(), err)
		}
		s.Start()
		check(t, f.holds(t, "a"))
		md := p.heard()[0].md
		equal(t, "metadata", append(md["x-token"], md[":authority"]...), []string{"t u 5%", "cp"})
		pass(7 * time.Second)
		equal(t, "connected_state", stat(s, "connected_state"), 1)
		equal(t, "the last response's age", stat(s, "last_response_age_seconds"), 7)
		s.Close()

		p.frozen.Store(true)
		s = newSet(t, source.Options{DialCluster: p.dial, CacheDir: dir}, viaCluster, apiType)
		s.Start()
		mentions(t, follow(t, s.ADS()).holds(t, "a"), "no route")
		equal(t, "serving_from_cache", stat(s, "serving_from_cache"), 1)
	})
}

func TestF15_DeadControlPlaneIsNoticed(t *testing.T) {
	both(t, func(t *testing.T, apiType string) {
		p := newPlane(t, grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 15 * time.Second}))
		cluster := parse(t, new(clusterv3.Cluster), `
name: cp
typed_extension_protocol_options:
  envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
    "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
    explicit_http_config: {http2_protocol_options: {connection_keepalive: {interval: 30s, timeout: 5s}}}`)
		s := newSet(t, source.Options{DialCluster: p.dial, Clusters: []*clusterv3.Cluster{cluster}}, viaCluster, apiType)
		s.Start()
		f := follow(t, s.ADS())
		check(t, f.holds(t, "a"))
		p.frozen.Store(true)
		p.set("b")
		pass(36 * time.Second)
		equal(t, "connected_state", stat(s, "connected_state"), 0)
		equal(t, "is a stream failure", errors.Is(f.holds(t, "a"), xds.ErrStream), true)
		p.frozen.Store(false)
		pass(5 * time.Second)
		equal(t, "connected_state", stat(s, "connected_state"), 1)
		check(t, f.holds(t, "b"))
	})
}

func TestF15_DefaultPingsSuitAStockServer(t *testing.T) {
	both(t, func(t *testing.T, apiType string) {
		p := newPlane(t)
		s := newSet(t, source.Options{DialCluster: p.dial}, viaCluster, apiType)
		s.Start()
		follow(t, s.ADS())
		pass(3 * time.Hour)
		equal(t, "streams", len(p.heard()), 1)
		p.frozen.Store(true)
		pass(6 * time.Minute)
		equal(t, "connected_state", stat(s, "connected_state"), 0)
	})
}

func TestFailover(t *testing.T) {
	both(t, func(t *testing.T, apiType string) {
		planes := map[string]*plane{"one": newPlane(t), "two": newPlane(t)}
		planes["one"].frozen.Store(true)
		planes["two"].set("b")
		s := newSet(t, source.Options{
			Clusters:    []*clusterv3.Cluster{{Name: "one"}, {Name: "two"}},
			DialCluster: func(ctx context.Context, name string) (net.Conn, error) { return planes[name].dial(ctx, name) },
		}, "{api_type: %s, grpc_services: [{envoy_grpc: {cluster_name: one}}, {envoy_grpc: {cluster_name: two}}]}", apiType)
		s.Start()
		f := follow(t, s.ADS())
		pass(2 * time.Second)
		check(t, f.holds(t, "b"))
		equal(t, "connected_state", stat(s, "connected_state"), 2)
	})
}

func TestStreamsOfOneTypeAreShared(t *testing.T) {
	both(t, func(t *testing.T, apiType string) {
		p := newPlane(t)
		s := newSet(t, source.Options{DialCluster: p.dial}, "")
		s.Start()
		first, releaseFirst := open(t, s, "api_config_source: "+viaCluster, apiType)
		second, releaseSecond := open(t, s, "{initial_fetch_timeout: 0s, api_config_source: "+viaCluster+"}", apiType)
		equal(t, "one client", first == second && s.ADS() == nil, true)
		f := follow(t, second)
		check(t, f.holds(t, "a"))
		equal(t, "the method", strings.HasSuffix(p.heard()[0].method, "Clusters"), true)
		equal(t, "connected_state", stat(s, "connected_state"), 1)
		releaseFirst()
		releaseFirst()
		p.set("b")
		check(t, f.holds(t, "b"))
		releaseSecond()
		synctest.Wait()
		equal(t, "still connected, or listed", second.Status().Connected || len(s.Status()) > 0, false)
	})
}

// This is the shape of Kuma's bootstrap.
func TestGoogleGRPCWithTLSAndATokenFile(t *testing.T) {
	both(t, func(t *testing.T, apiType string) {
		ca, token := testcert.NewCA(), filepath.Join(t.TempDir(), "token")
		p := newPlane(t, grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{ca.Issue("localhost").TLS()}})))
		start := func(roots string) *clusters {
			s := newSet(t, source.Options{MaxStreamAge: time.Minute, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				if network+" "+address != "tcp localhost:5678" {
					return nil, fmt.Errorf("dialled %s %s", network, address)
				}
				return p.dial(ctx, address)
			}}, `
apiType: %s
grpcServices:
- googleGrpc:
    targetUri: localhost:5678
    statPrefix: ads
    channelCredentials: {sslCredentials: {rootCerts: {inlineString: %q}}}
    credentialsFactoryName: envoy.grpc_credentials.file_based_metadata
    callCredentials:
    - fromPlugin:
        name: envoy.grpc_credentials.file_based_metadata
        typedConfig:
          "@type": type.googleapis.com/envoy.config.grpc_credential.v3.FileBasedMetadataConfig
          secretData: {filename: %q}`, apiType, roots, token)
			s.Start()
			return follow(t, s.ADS())
		}
		mentions(t, start(testcert.NewCA().PEM).holds(t, ""), "certificate")
		f := start(ca.PEM)
		mentions(t, f.holds(t, ""), "reading the token")
		for i, text := range []string{"one", "two"} {
			check(t, os.WriteFile(token, []byte(text+"\n"), 0o600))
			pass(40 * time.Second)
			equal(t, "the token", p.heard()[i].md["authorization"], []string{text})
		}
		check(t, f.holds(t, "a"))
	})
}

func TestGoogleGRPCTargets(t *testing.T) {
	for target, want := range map[string]string{
		"cp.test": "tcp cp.test:443", "dns:///cp.test:1": "tcp cp.test:1", "[::1]:2": "tcp [::1]:2", "ipv4:127.0.0.1:3": "tcp 127.0.0.1:3",
		"unix:///run/x": "unix /run/x", "unix:x": "unix x", "unix-abstract:x": "unix @x",
	} {
		bubble.Test(t, func(t *testing.T) {
			s := newSet(t, source.Options{Dial: func(_ context.Context, network, address string) (net.Conn, error) {
				return nil, fmt.Errorf("<%s %s>", network, address)
			}}, "{api_type: GRPC, grpc_services: [{google_grpc: {stat_prefix: x, target_uri: %q}}]}", target)
			s.Start()
			mentions(t, follow(t, s.ADS()).holds(t, ""), "<"+want+">")
		})
	}
}

func TestResolve(t *testing.T) {
	s := newSet(t, source.Options{Clusters: []*clusterv3.Cluster{
		{Name: "cp"}, parse(t, new(clusterv3.Cluster), "{name: secondary, type: EDS, eds_cluster_config: {eds_config: {ads: {}}}}"),
	}}, "")
	service := func(text string) string { return "api_config_source: {api_type: GRPC, grpc_services: [" + text + "]}" }
	for text, want := range map[string]string{
		"{}":                                     "needs one of",
		"ads: {}":                                "ads: the bootstrap has no ads_config",
		"self: {}":                               "self: unsupported",
		"{ads: {}, resource_api_version: V2}":    "resource_api_version: unsupported",
		"{ads: {}, initial_fetch_timeout: -1s}":  "initial_fetch_timeout: -1s is negative",
		"path_config_source: {path: absent.yml}": "path_config_source.path: stat absent.yml",
		"path: .":                                "not a regular file",
		"api_config_source: {api_type: REST}":    "api_config_source.refresh_delay: is required",

		service(""): "grpc_services: has 0 entries",
		service("{envoy_grpc: {cluster_name: nowhere}}"):                                                                          `grpc_services[0].envoy_grpc.cluster_name: "nowhere" is not a static`,
		service("{envoy_grpc: {cluster_name: secondary}}"):                                                                        "cannot lead to one",
		service("{envoy_grpc: {cluster_name: cp}, initial_metadata: [{key: 'a b'}]}"):                                             "initial_metadata[0].key",
		service("{envoy_grpc: {cluster_name: cp, retry_policy: {retry_back_off: {}}}}"):                                           "base_interval",
		service("{envoy_grpc: {cluster_name: cp}, initial_metadata: [{key: a, value: '%REQ(a)%'}]}"):                              "initial_metadata[0].value: unsupported",
		service("{google_grpc: {target_uri: 'xds:///x'}}"):                                                                        "target_uri: unsupported",
		service("{google_grpc: {target_uri: x, call_credentials: [{access_token: t}]}}"):                                          "only over TLS",
		service("{google_grpc: {target_uri: x, channel_credentials: {google_default: {}}}}"):                                      "channel_credentials: unsupported",
		service("{google_grpc: {target_uri: x, channel_credentials: {ssl_credentials: {root_certs: {filename: no}}}}}"):           `root_certs: file "no": no such file`,
		service("{google_grpc: {target_uri: x, channel_credentials: {ssl_credentials: {root_certs: {filename: '-----BEGIN'}}}}}"): "root_certs: file [redacted]",
	} {
		_, err := resolve(t, s, "%s", text)
		mentions(t, err, want)
	}

	ref, err := resolve(t, s, "%s", service("{envoy_grpc: {cluster_name: cp}, initial_metadata: [{key: token, value: hush}]}"))
	check(t, err)
	if ref.Timeout != 15*time.Second || ref.File || !strings.HasPrefix(ref.Key(), "grpc:cp#") || strings.Contains(ref.Key(), "hush") {
		t.Errorf("got %+v with the key %q", ref, ref.Key())
	}
	_, _, err = s.Open(ref, "type.googleapis.com/example.Custom")
	mentions(t, err, "no discovery service")
	_, _, err = s.Open(source.Ref{}, cds)
	mentions(t, err, "rejected")
}

func TestResolvingADSDoesNotAllocate(t *testing.T) {
	s, r := newSet(t, source.Options{}, viaCluster, "GRPC"), config.NewReport()
	cs := parse(t, new(corev3.ConfigSource), "{ads: {}, initial_fetch_timeout: 0s}")
	equal(t, "allocations", testing.AllocsPerRun(100, func() { s.Resolve(cs, r) }), 0)
	ref := s.Resolve(cs, r)
	equal(t, "the source", fmt.Sprint(ref.Key(), " ", ref.Timeout), "ads 0s")
}

func TestConnCarriesMetadata(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p, r := newPlane(t), config.NewReport()
		s := newSet(t, source.Options{DialCluster: p.dial}, "")
		conn := s.Conn(parse(t, new(corev3.ApiConfigSource),
			"{api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: cp, authority: cp.test}, initial_metadata: [{key: k, value: v}]}]}"), r)
		check(t, r.Err())
		s.Start()
		c, err := xds.NewClient(conn, xds.Options{})
		check(t, err)
		defer c.Close()
		md := p.heard()[0].md
		equal(t, "metadata", append(md["k"], md[":authority"]...), []string{"v", "cp.test"})
		none := s.Conn(parse(t, new(corev3.ApiConfigSource), "api_type: GRPC"), r)
		equal(t, "no service is nil, and only reported", none == nil && r.Err() == nil && len(r.Ignored()) == 1, true)
		refused := s.Conn(parse(t, new(corev3.ApiConfigSource), viaCluster, "REST"), r)
		equal(t, "a refused connection is nil", refused == nil && r.Err() != nil, true)
	})
}

func TestAgedStreamGetsANewConnection(t *testing.T) {
	both(t, func(t *testing.T, apiType string) {
		planes := []*plane{newPlane(t), newPlane(t), newPlane(t)}
		planes[1].set("b")
		planes[2].set("c")
		var dials atomic.Int32
		s := newSet(t, source.Options{MaxStreamAge: time.Minute, DialCluster: func(ctx context.Context, name string) (net.Conn, error) {
			return planes[dials.Add(1)-1].dial(ctx, name)
		}}, viaCluster, apiType)
		s.Start()
		f := follow(t, s.ADS())
		check(t, f.holds(t, "a"))
		pass(67 * time.Second)
		check(t, f.holds(t, "b"))
		planes[1].frozen.Store(true) // long before a ping would notice
		pass(67 * time.Second)
		check(t, f.holds(t, "c"))
		equal(t, "dials", dials.Load(), 3)
	})
}

// socket records its keepalive setting, and layered hides it as TLS does.
type (
	socket struct {
		net.Conn
		probed *atomic.Bool
	}
	layered struct{ net.Conn }
)

func (s socket) SetKeepAliveConfig(cfg net.KeepAliveConfig) error {
	s.probed.Store(cfg.Enable)
	return nil
}

func (l layered) NetConn() net.Conn { return l.Conn }

func TestClusterWithoutKeepaliveGetsTCPProbes(t *testing.T) {
	for fields, want := range map[string]bool{
		"": true,
		"upstream_connection_options: {tcp_keepalive: {keepalive_time: 300}}":          false,
		"http2_protocol_options: {connection_keepalive: {interval: 30s, timeout: 5s}}": false,
	} {
		bubble.Test(t, func(t *testing.T) {
			p, probed := newPlane(t), new(atomic.Bool)
			s := newSet(t, source.Options{
				Clusters: []*clusterv3.Cluster{parse(t, new(clusterv3.Cluster), "{name: cp, %s}", fields)},
				DialCluster: func(ctx context.Context, name string) (net.Conn, error) {
					conn, err := p.dial(ctx, name)
					return layered{socket{conn, probed}}, err
				},
			}, viaCluster, "GRPC")
			s.Start()
			check(t, follow(t, s.ADS()).holds(t, "a"))
			equal(t, "probes with {"+fields+"}", probed.Load(), want)
		})
	}
}
