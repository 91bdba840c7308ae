package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testcert"
)

// pickedFor returns the address that a request would go to.
func (r rig) pickedFor(cluster string, req *http.Request, h Hint) (string, error) {
	p, err := r.Cluster(cluster).PickFor(req, h)
	if err != nil {
		return "", err
	}
	defer p.Done(Result{})
	return p.Host().Addr().String(), nil
}

func TestOverrideHost(t *testing.T) {
	const policies = "type.googleapis.com/envoy.extensions.load_balancing_policies."
	r := newRig(t, ManagerOptions{})
	v := r.serve("api", eds, `load_balancing_policy: {policies: [{typed_extension_config: {name: o, typed_config: {
		"@type": `+policies+`override_host.v3.OverrideHost, override_host_sources: [{header: x-first}, {header: x-second}],
		fallback_policy: {policies: [{typed_extension_config: {name: r, typed_config: {"@type": `+policies+`round_robin.v3.RoundRobin}}}]}}}}]}`)
	r.assign(v, groups(group("", at("10.0.0.1")), group("priority: 1", at("10.0.0.2"), at("10.0.0.3", "health_status: UNHEALTHY"))))
	address := func(i int) string { return v.members()[i].Host.Addr().String() }
	fallback, spare, sick := address(0), address(1), address(2)
	want := func(first, second string, attempt uint32, want string) {
		t.Helper()
		got, err := r.pickedFor("api", &http.Request{Header: http.Header{"X-First": {first}, "X-Second": {second}}}, Hint{Attempt: attempt})
		must(t, err)
		wantEqual(t, "host for "+first+" and "+second, got, want)
	}
	want("", "", 0, fallback)
	want("10.9.9.9:80, nonsense", "", 0, fallback)
	want("10.9.9.9:80, "+sick, spare, 0, sick)
	want("10.9.9.9:80, "+sick, spare, 1, spare)
	want("10.9.9.9:80, "+sick, spare, 2, fallback)
	r.assign(v, hosts(at("10.0.0.1")))
	want(spare, "", 0, fallback)
}

func forwardProxy(cache string) string {
	return `lb_policy: CLUSTER_PROVIDED, cluster_type: {name: forward, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig, dns_cache_config: {name: c, ` + cache + `}}}`
}

func TestForwardProxyCachesNames(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var lookups atomic.Int32
		var broken atomic.Bool
		r := newRig(t, ManagerOptions{Resolve: func(ctx context.Context, name string) ([]netip.Addr, time.Duration, error) {
			n := lookups.Add(1)
			if time.Sleep(time.Second); name == "absent.test" || broken.Load() {
				return nil, 0, errors.New("no such name")
			}
			return []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, byte(n)})}, 10 * time.Second, ctx.Err()
		}})
		r.serve("out", forwardProxy("max_hosts: 2, host_ttl: 100s"))
		want := func(authority, want string, wantErr error) {
			t.Helper()
			got, err := r.pickedFor("out", &http.Request{Host: authority}, Hint{OriginalDst: netip.MustParseAddrPort("10.9.9.9:9")})
			if got != want || !errors.Is(err, wantErr) {
				t.Errorf("%q gave %q and %v, want %q and %v", authority, got, err, want, wantErr)
			}
		}
		var together sync.WaitGroup
		for range 5 {
			together.Go(func() { want("Shop.test", "10.0.0.1:80", nil) })
		}
		together.Wait()
		want("shop.test:8080", "10.0.0.1:8080", nil)
		want("[::1]:81", "[::1]:81", nil)
		want("", "", ErrNoHealthyHost)
		want("shop.test:65536", "", ErrNoHealthyHost)
		wantEqual(t, "lookups", lookups.Load(), 1)

		time.Sleep(11 * time.Second)
		want("shop.test", "10.0.0.1:80", nil) // while it is looked up again
		time.Sleep(2 * time.Second)
		want("shop.test", "10.0.0.2:80", nil)

		want("absent.test", "", ErrNoHealthyHost)
		want("second.test", "10.0.0.4:80", nil)
		want("third.test", "", ErrOverflow)

		broken.Store(true)
		for range 2 { // a failure keeps the address
			time.Sleep(20 * time.Second)
			want("shop.test", "10.0.0.2:80", nil)
		}
		time.Sleep(101 * time.Second)
		want("shop.test", "", ErrNoHealthyHost)

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := get(ctx, r.Cluster("out"), "/")
		wantError(t, err, ErrNoHealthyHost)
		_, err = r.pickedFor("out", (&http.Request{Host: "third.test"}).WithContext(ctx), Hint{})
		wantError(t, err, context.DeadlineExceeded)
		_, err = r.Cluster("out").Pick(Hint{OriginalDst: netip.MustParseAddrPort("10.9.9.9:9")})
		wantError(t, err, ErrNoHealthyHost)
		time.Sleep(time.Second)
	})
}

// Two names share an address, and so a host, but the certificate is good for only one.
func TestForwardProxyLimitsWaitersAndCanForgetFailures(t *testing.T) {
	for forgets, wantLookups := range map[string]int32{"false": 1, "true": 2} {
		bubble.Test(t, func(t *testing.T) {
			var lookups atomic.Int32
			r := newRig(t, ManagerOptions{Resolve: func(context.Context, string) ([]netip.Addr, time.Duration, error) {
				lookups.Add(1)
				time.Sleep(time.Second)
				return nil, 0, errors.New("no such name")
			}})
			r.serve("out", forwardProxy("dns_cache_circuit_breaker: {max_pending_requests: 1}, disable_dns_refresh_on_failure: "+forgets))
			want := func(wantErr error) {
				if _, err := r.pickedFor("out", &http.Request{Host: "absent.test"}, Hint{}); !errors.Is(err, wantErr) {
					t.Errorf("got %v, want %v", err, wantErr)
				}
			}
			var first sync.WaitGroup
			first.Go(func() { want(ErrNoHealthyHost) })
			time.Sleep(time.Millisecond)
			want(ErrOverflow)
			first.Wait()
			want(ErrNoHealthyHost)
			wantEqual(t, "lookups", lookups.Load(), wantLookups)
		})
	}
}

func TestForwardProxyVerifiesTheName(t *testing.T) {
	ca := testcert.NewCA()
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _, _ = w.Write([]byte(req.TLS.ServerName)) }))
	s.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue("shop.test").TLS()}}
	s.StartTLS()
	defer s.Close()
	r := newRig(t, ManagerOptions{
		Resolve: func(context.Context, string) ([]netip.Addr, time.Duration, error) {
			return []netip.Addr{netip.MustParseAddr("10.0.0.1")}, 0, nil
		},
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			wantEqual(t, "address", address, "10.0.0.1:443")
			return net.Dial("tcp", s.Listener.Addr().String())
		},
	})
	socket, err := protojson.Marshal(testcert.Socket(&tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: ca.Validation()},
	}}))
	must(t, err)
	r.serve("out", forwardProxy(""), "transport_socket: "+string(socket))
	name, err := get(t.Context(), r.Cluster("out"), "/")
	must(t, err)
	wantEqual(t, "server name", name, "shop.test")
	other, err := http.NewRequest(http.MethodGet, "http://other.test/", nil)
	must(t, err)
	_, err = r.Cluster("out").RoundTrip(other)
	wantError(t, err, ErrConnect)
}
