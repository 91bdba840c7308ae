package upstream

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/hearth/hearth/internal/test/bubble"
)

func bothVersions(t *testing.T, f func(t *testing.T, version string)) {
	for name, version := range map[string]string{"http1": "http_protocol_options: {}", "http2": "http2_protocol_options: {}"} {
		t.Run(name, func(t *testing.T) { bubble.Test(t, func(t *testing.T) { f(t, version) }) })
	}
}

// slowCluster serves "web" in a bubble. Its host takes a second for a body, and for the headers too at the path /mute.
func slowCluster(t *testing.T, fields ...string) (rig, *Version) {
	listener := bufconn.Listen(1 << 16)
	s := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/mute" {
			_ = http.NewResponseController(w).Flush()
		}
		select {
		case <-time.After(time.Second):
			fmt.Fprint(w, "done")
		case <-req.Context().Done():
		}
	})}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(func() { s.Close() })
	r := newRig(t, ManagerOptions{Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) }})
	return r, r.serve("web", append(fields, static(at("127.0.0.1")))...)
}

func TestWaitingRequestsDoNotCountAgainstMaxRequests(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r, v := slowCluster(t, "circuit_breakers: {thresholds: [{max_connections: 1, max_requests: 1, max_pending_requests: 2}]}")
		results := make(chan error, 3)
		for range cap(results) {
			go func() {
				_, err := get(t.Context(), r.Cluster("web"), "/")
				results <- err
			}()
			synctest.Wait()
		}
		_, err := get(t.Context(), r.Cluster("web"), "/")
		wantError(t, err, ErrOverflow)
		for range cap(results) {
			must(t, <-results)
		}
		r.wantStats("web", counts{"upstream_rq_total": 3, "upstream_rq_pending_overflow": 1, "upstream_rq_active_overflow": 0})
		wantEqual(t, "requests of the host", hostStats(r.status(v).GetHostStatuses()[0])["rq_total"], 3)
	})
}

func TestHostThatNeverAcceptsIsEjectedByShortTimeouts(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		n := new(network)
		n.set("10.0.0.1", silent)
		r := newRig(t, ManagerOptions{Dial: n.dial})
		r.serve("web", static(at("10.0.0.1")), "connect_timeout: 5s, outlier_detection: {consecutive_5xx: 2, always_eject_one_host: true}")
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, err := get(ctx, r.Cluster("web"), "/")
			cancel()
			wantError(t, err, context.DeadlineExceeded)
		}
		r.wantStats("web", counts{"upstream_rq_timeout": 2, "outlier_detection.ejections_active": 1})
	})
}

func TestCancellingFreesARequestWhoseBodyStaysOpen(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		r, _ := slowCluster(t, version, "circuit_breakers: {thresholds: [{max_connections: 1, max_requests: 1}]}")
		var open []*http.Response
		for range 3 {
			ctx, cancel := context.WithCancel(t.Context())
			resp, err := send(ctx, r.Cluster("web"), "/") // the point of the test
			cancel()
			must(t, err)
			open = append(open, resp)
			synctest.Wait()
		}
		r.wantStats("web", counts{"upstream_rq_active": 0, "circuit_breakers.default.rq_open": 0})
		_, err := open[0].Body.Read(make([]byte, 1))
		wantError(t, err, context.Canceled)
		for _, resp := range open {
			resp.Body.Close()
		}
		_, err = get(t.Context(), r.Cluster("web"), "/")
		must(t, err)
		r.wantStats("web", counts{"upstream_rq_tx_reset": 3, "circuit_breakers.default.rq_open": 0})
	})
}

// An http.Client with a Timeout ends a request in two ways at once: by its context, and by Request.Cancel.
func TestClientTimeoutCountsAgainstTheHost(t *testing.T) {
	bothVersions(t, func(t *testing.T, version string) {
		r, v := slowCluster(t, version)
		client := &http.Client{Transport: r.Cluster("web"), Timeout: time.Second / 2}
		var requests sync.WaitGroup
		for range 100 {
			requests.Go(func() {
				if resp, err := client.Get("http://shop.test/mute"); err == nil {
					resp.Body.Close()
				}
			})
			time.Sleep(time.Millisecond)
		}
		requests.Wait()
		got := hostStats(r.status(v).GetHostStatuses()[0])
		wantEqual(t, "timeouts and errors of the host", []uint64{got["rq_timeout"], got["rq_error"]}, []uint64{100, 100})
	})
}

func TestMisusedDoneLeavesTheLoadRight(t *testing.T) {
	r := newRig(t, ManagerOptions{})
	r.serve("web", static(at("10.0.0.1")))
	first, err := r.Cluster("web").Pick(Hint{})
	must(t, err)
	first.Done(Result{})
	first.Done(Result{})
	second, err := r.Cluster("web").Pick(Hint{})
	must(t, err)
	wantEqual(t, "active requests", second.Host().ActiveRequests(), 1)

	refused, err := r.Cluster("unknown").Pick(Hint{})
	wantError(t, err, ErrUnknownCluster)
	refused.Done(Result{Err: err})
}
