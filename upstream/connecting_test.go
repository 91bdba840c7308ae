package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/canned"
	"github.com/hearth/hearth/upstream/internal/pool"
)

func socketAt(address string) string {
	host, port, _ := net.SplitHostPort(address)
	return fmt.Sprintf("socket_address: {address: %q, port_value: %s}", host, port)
}

// atAll writes one endpoint with several addresses.
func atAll(first string, others ...string) string {
	for i, other := range others {
		others[i] = "{address: {" + socketAt(other) + "}}"
	}
	return "{endpoint: {address: {" + socketAt(first) + "}, additional_addresses: [" + strings.Join(others, ", ") + "]}}"
}

// dialLog notes when each address is dialled.
type dialLog struct {
	network
	mu    sync.Mutex
	began time.Time
	dials []string
}

func (l *dialLog) dial(ctx context.Context, kind, address string) (net.Conn, error) {
	l.mu.Lock()
	l.dials = append(l.dials, fmt.Sprint(address, " ", time.Since(l.began)))
	l.mu.Unlock()
	return l.network.dial(ctx, kind, address)
}

func TestAddressesOfAHostRace(t *testing.T) {
	const v4First = "upstream_connection_options: {happy_eyeballs_config: {first_address_family_version: V4, first_address_family_count: 2}}"
	for name, c := range map[string]struct {
		fields string
		states [4]state
		want   string
		fails  bool
	}{
		"the first answers":   {noPanic, [4]state{}, "[fd00::1]:1 0s", false},
		"families alternate":  {noPanic, [4]state{silent, silent, silent, up}, "[fd00::1]:1 0s, 10.0.0.1:3 300ms, [fd00::2]:2 600ms, 10.0.0.2:4 900ms", false},
		"a refusal is prompt": {noPanic, [4]state{refusing, up, silent, up}, "[fd00::1]:1 0s, 10.0.0.1:3 0s, [fd00::2]:2 300ms", false},
		"a configured order":  {v4First, [4]state{up, up, refusing, refusing}, "10.0.0.1:3 0s, 10.0.0.2:4 0s, [fd00::1]:1 0s", false},
		"none in time":        {"connect_timeout: 0.4s", [4]state{silent, up, silent, up}, "[fd00::1]:1 0s, 10.0.0.1:3 300ms", true},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				log := &dialLog{began: time.Now()}
				for i, ip := range []string{"fd00::1", "fd00::2", "10.0.0.1", "10.0.0.2"} {
					log.set(ip, c.states[i])
				}
				r := newRig(t, ManagerOptions{Dial: log.dial})
				r.serve("web", c.fields, static(atAll("[fd00::1]:1", "[fd00::2]:2", "10.0.0.1:3", "10.0.0.2:4")))
				conn, err := r.Cluster("web").Dial(t.Context())
				if c.fails {
					wantError(t, err, ErrConnect, context.DeadlineExceeded)
				} else {
					must(t, err)
					conn.Close()
					r.wantStats("web", counts{"upstream_cx_total": 1, "upstream_cx_connect_fail": 0})
				}
				wantEqual(t, "dials", strings.Join(log.dials, ", "), c.want)
			})
		})
	}
}

func TestHostIsBlamedUnlessEveryAttemptFailedLocally(t *testing.T) {
	local, remote := error(syscall.EMFILE), error(syscall.ECONNREFUSED)
	got := []bool{pool.IsLocalFault(joinFailures(local, local)), pool.IsLocalFault(joinFailures(local, remote)), pool.IsLocalFault(joinFailures(remote, local))}
	wantEqual(t, "local", got, []bool{true, false, false})
}

func TestWithdrawnAddressLosesItsConnections(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, ManagerOptions{Dial: new(network).dial})
		v := r.serve("web", eds)
		r.assign(v, hosts(atAll("10.0.0.1:80", "10.0.0.2:80")))
		conn, err := r.Cluster("web").Dial(t.Context())
		must(t, err)
		defer conn.Close()
		r.assign(v, hosts(atAll("10.0.0.1:80", "10.0.0.3:80", "10.0.0.2:80")))
		wantEqual(t, "reusable with one more address", conn.(*Conn).Reusable(), true)
		r.assign(v, hosts(atAll("10.0.0.1:80", "10.0.0.3:80")))
		wantEqual(t, "reusable with one less", conn.(*Conn).Reusable(), false)
	})
}

func TestNamesAreReachedAtAnyOfTheirAddresses(t *testing.T) {
	const forward = `lb_policy: CLUSTER_PROVIDED, cluster_type: {name: forward, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig,
		allow_insecure_cluster_options: true, dns_cache_config: {name: x}}}`
	bubble.Test(t, func(t *testing.T) {
		z, n := new(zone), new(network)
		z.set("a.test", 0, "10.0.0.1", "10.0.0.2")
		z.set("b.test", 0, "10.0.0.1", "10.0.0.3")
		n.set("10.0.0.1", refusing)
		n.set("10.0.0.3", refusing)
		r := newRig(t, ManagerOptions{Dial: n.dial, Resolve: z.lookup})
		r.serve("logical", "type: LOGICAL_DNS", static(at("a.test")))
		r.serve("forward", forward)
		synctest.Wait()
		for _, c := range []struct {
			cluster, name string
			reached       bool
		}{{"logical", "", true}, {"forward", "a.test", true}, {"forward", "b.test", false}} {
			p, err := r.Cluster(c.cluster).PickFor(&http.Request{Host: c.name}, Hint{})
			must(t, err)
			conn, err := p.Dial(t.Context(), Hint{})
			if err == nil {
				conn.Close()
			}
			wantEqual(t, c.cluster+" "+c.name, err == nil, c.reached)
		}
	})
}

// connectProxy answers CONNECT with a status. Its tunnels say their proxy's name and their target, and end.
func connectProxy(t *testing.T, name string, status int) string {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 %d X\r\n\r\n%s %s %s", status, name, req.Method, req.RequestURI)
	}))
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

func TestHTTPProxy(t *testing.T) {
	through := func(address string) string {
		return `metadata: {typed_filter_metadata: {envoy.http11_proxy_transport_socket.proxy_address: {
			"@type": type.googleapis.com/envoy.config.core.v3.Address, ` + socketAt(address) + "}}}"
	}
	own, locality := through(connectProxy(t, "own", 200)), through(connectProxy(t, "locality", 200))
	r := newRig(t, ManagerOptions{})
	v := r.serve("web", eds, `transport_socket: {name: proxy, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.transport_sockets.http_11_proxy.v3.Http11ProxyUpstreamTransport,
		default_proxy_address: {`+socketAt(connectProxy(t, "default", 200))+"}}}")
	const host = "127.0.0.1:1"
	var earlier *Conn
	for _, c := range [][2]string{
		{group("", at(host)), "default CONNECT " + host},
		{group(locality, at(host)), "locality CONNECT " + host},
		{group(locality, at(host, own)), "own CONNECT " + host},
		{group("", "{endpoint: {hostname: web.test, address: {"+socketAt(host)+"}}}"), "default CONNECT web.test:1"},
		{group("", at(host, through(connectProxy(t, "strict", 403)))), "status 403"},
		{group("", at(host, through("proxy.test:80"))), "an HTTP proxy needs an IP address and a port"},
	} {
		r.assign(v, groups(c[0]))
		if earlier != nil && earlier.Reusable() {
			t.Errorf("before %q, the connection through another proxy is still in use", c[1])
		}
		conn, err := r.Cluster("web").Dial(t.Context())
		if err != nil {
			if !errors.Is(err, ErrConnect) || !strings.HasSuffix(err.Error(), c[1]) {
				t.Errorf("got %v, want %s", err, c[1])
			}
			continue
		}
		t.Cleanup(func() { conn.Close() })
		earlier = conn.(*Conn)
		got, _ := io.ReadAll(earlier.NetConn())
		wantEqual(t, "the tunnel", string(got), c[1])
	}
}

func TestCONNECTIsPassedOn(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.serve("web", static(at(connectProxy(t, "next", 200))))
	resp, err := r.Cluster("web").RoundTrip(&http.Request{Method: http.MethodConnect, Host: "web.test:443", URL: new(url.URL)})
	must(t, err)
	defer resp.Body.Close()
	got, _ := io.ReadAll(resp.Body)
	wantEqual(t, "the tunnel", string(got), "next CONNECT web.test:443")
	r.wantStats("web", counts{"upstream_rq_active": 1})
	resp.Body.(interface{ Abort() }).Abort()
	r.wantStats("web", counts{"upstream_rq_active": 0, "upstream_cx_active": 0})
}

func TestALPNOverrideKeepsConnectionsApart(t *testing.T) {
	offers := make(chan string, 9)
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	s.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offers <- fmt.Sprint(hello.SupportedProtos)
		return s.TLS, nil
	}}
	s.StartTLS()
	defer s.Close()
	r := newRig(t, ManagerOptions{})
	r.serve("web", "transport_socket: {name: tls}", static(at(s.Listener.Addr().String())))
	istio := NewALPNOverride([]string{"istio", "http/1.1"}, []string{"istio-h2"})
	for _, override := range []*ALPNOverride{nil, istio, nil, istio} {
		_, err := get(WithHint(t.Context(), Hint{OverrideALPN: override}), r.Cluster("web"), "/")
		must(t, err)
	}
	wantEqual(t, "connections", len(offers), 2)
	wantEqual(t, "offers", <-offers+<-offers, "[http/1.1][istio http/1.1]")
}

func TestPreconnect(t *testing.T) {
	const only = "preconnect_enabled_metadata: {filter: x, path: [{key: warm}], value: {bool_match: true}}"
	const warm = "metadata: {filter_metadata: {x: {warm: true}}}"
	for policy, want := range map[string]uint64{
		"":                                 1,
		"per_upstream_preconnect_ratio: 2": 2,
		"predictive_preconnect_ratio: 2":   2,
		"predictive_preconnect_ratio: 3":   3,
		"per_upstream_preconnect_ratio: 3, " + only: 1,
		"predictive_preconnect_ratio: 3, " + only:   1,
	} {
		bubble.Test(t, func(t *testing.T) {
			r := newRig(t, ManagerOptions{Dial: func(_ context.Context, _, address string) (net.Conn, error) {
				if strings.HasPrefix(address, "10.1.") {
					t.Errorf("%s: dialled %s, which takes no traffic", policy, address)
				}
				return canned.New("", canned.OKInHTTP1), nil
			}})
			r.assign(r.serve("web", eds, "preconnect_policy: {"+policy+"}"), "policy: {overprovisioning_factor: 200}", groups(
				group("", at("10.0.0.1"), at("10.1.0.1", warm, "health_status: UNHEALTHY"), at("10.0.0.2"), at("10.0.0.3")),
				group("priority: 1", at("10.1.0.2", warm))))
			_, err := get(t.Context(), r.Cluster("web"), "/")
			must(t, err)
			synctest.Wait()
			wantEqual(t, policy, r.stat("web", "upstream_cx_total"), want)
		})
	}
}

func TestPreconnectRatioMustBeANumber(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	for _, field := range []string{"per_upstream_preconnect_ratio", "predictive_preconnect_ratio"} {
		_, report := r.buildWire(encode(t, "name: web, preconnect_policy: {"+field+`: "NaN"}`, new(clusterv3.Cluster)))
		if !strings.Contains(fmt.Sprint(report.Err()), "preconnect_policy."+field) {
			t.Errorf("%s: got %v", field, report.Err())
		}
	}
}

func hostOptionsOf(fields string) string {
	return `typed_extension_protocol_options: {hearth.upstream.v1.HostOptions: {"@type": type.googleapis.com/xds.type.v3.TypedStruct,
		type_url: type.googleapis.com/hearth.upstream.v1.HostOptions, value: {` + fields + "}}}"
}

func TestBadHostOptionsAreRejectedByField(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	for _, fields := range []string{"max_requests: 0", "max_requests: 1.5", "max_requests: many", "removal_grace: 30", "removal_grace: -1s", "grace: 1s"} {
		_, report := r.buildWire(encode(t, "name: web, "+hostOptionsOf(fields), new(clusterv3.Cluster)))
		if field, _, _ := strings.Cut(fields, ":"); !strings.Contains(fmt.Sprint(report.Err()), ".value."+field) {
			t.Errorf("%s: got %v", fields, report.Err())
		}
	}
}

func TestRequestsQueueAtTheClusterWhileEveryHostIsFull(t *testing.T) {
	for _, policy := range []string{"ROUND_ROBIN", "LEAST_REQUEST", "RANDOM", "RING_HASH", "MAGLEV"} {
		bubble.Test(t, func(t *testing.T) {
			r := newRig(t, ManagerOptions{Dial: new(network).dial})
			v := r.serve("web", eds, "lb_policy: "+policy, hostOptionsOf("max_requests: 1"), "circuit_breakers: {thresholds: [{max_pending_requests: 3}]}")
			r.assign(v, hosts(at("10.0.0.1"), at("10.0.0.2")))
			web, held := r.Cluster("web"), map[string]Pick{}
			for range 2 {
				p, err := web.Pick(Hint{HasHash: true})
				must(t, err)
				held[ipOf(p.Host())] = p
			}
			wantEqual(t, policy+": busy hosts", len(held), 2)
			_, err := web.Pick(Hint{})
			wantError(t, err, ErrOverflow)

			results := make(chan string, 1)
			queue := func(ctx context.Context, name string) {
				go func() {
					pick := func() (Pick, error) { return web.PickFor(new(http.Request).WithContext(ctx), Hint{}) }
					if name == "second" { // a connection stands in the same line
						pick = func() (Pick, error) { return web.AwaitPick(ctx, Hint{}) }
					}
					p, err := pick()
					switch {
					case err == nil:
						results <- name + " " + ipOf(p.Host())
					case errors.Is(err, ErrOverflow):
						results <- name + " overflows"
					case errors.Is(err, context.DeadlineExceeded):
						results <- name + " gives up"
					}
				}()
				synctest.Wait()
			}
			hasty, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			queue(hasty, "first")
			queue(t.Context(), "second")
			queue(t.Context(), "third")
			queue(t.Context(), "fourth")
			wantEqual(t, policy, <-results, "fourth overflows")
			wantEqual(t, policy, <-results, "first gives up")
			held["10.0.0.2"].Done(Result{})
			wantEqual(t, policy, <-results, "second 10.0.0.2")
			r.assign(v, hosts(at("10.0.0.1"), at("10.0.0.2"), at("10.0.0.3")))
			wantEqual(t, policy, <-results, "third 10.0.0.3")
			r.wantStats("web", counts{"upstream_rq_pending_active": 0, "upstream_rq_pending_total": 3, "upstream_rq_pending_overflow": 1})
		})
	}
}

func TestNoHostExceedsItsCap(t *testing.T) {
	var endpoints []string
	for range 3 {
		places := make(chan struct{}, 2)
		endpoints = append(endpoints, backend(t, func(http.ResponseWriter, *http.Request) {
			select {
			case places <- struct{}{}:
				time.Sleep(100 * time.Microsecond) // only so that requests overlap
				<-places
			default:
				t.Error("a host has a third request")
			}
		}))
	}
	r := newRig(t, ManagerOptions{})
	r.serve("web", hostOptionsOf("max_requests: 2"), static(endpoints...))
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			for range 15 {
				if _, err := get(t.Context(), r.Cluster("web"), "/"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
}

func TestRemovedHostIsCutAfterItsGrace(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, ManagerOptions{Dial: func(context.Context, string, string) (net.Conn, error) {
			return canned.New("", "HTTP/1.1 200 OK\r\n\r\n"), nil
		}})
		v := r.serve("web", eds, hostOptionsOf("removal_grace: 30s"))
		r.assign(v, hosts(at("10.0.0.1")))
		older, err := send(t.Context(), r.Cluster("web"), "/")
		must(t, err)
		defer older.Body.Close()
		r.assign(v, hosts("{endpoint: {hostname: gets.a.new.pool, address: {"+socketAt("10.0.0.1:80")+"}}}"))
		newer, err := send(t.Context(), r.Cluster("web"), "/")
		must(t, err)
		defer newer.Body.Close()
		conn, err := r.Cluster("web").Dial(t.Context())
		must(t, err)
		defer conn.Close()

		time.Sleep(time.Minute)
		r.assign(v, hosts(at("10.0.0.2")))
		removed := time.Now()
		var readers sync.WaitGroup
		for i, stream := range []io.Reader{older.Body, newer.Body, conn} {
			readers.Go(func() {
				if _, err := bufio.NewReader(stream).ReadByte(); err == nil || errors.Is(err, io.EOF) || time.Since(removed) != 30*time.Second {
					t.Errorf("stream %d ended after %v, with %v", i, time.Since(removed), err)
				}
			})
		}
		readers.Wait()
	})
}
