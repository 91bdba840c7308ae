package server_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/upstream"
)

func TestHostsKeepTheirStateThroughAChangeOfTheCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.host(1, nil, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
		r.backend(2)
		r.start(clustersOnly)
		change := func(fields string) {
			r.set(cds, listed("red", "outlier_detection: {consecutive_5xx: 1, max_ejection_percent: 50}, "+fields, 1, 2))
			same(t, "answer", "2", must(r.fetch(t.Context(), "red")))
		}
		r.set(cds, listed("red", "outlier_detection: {consecutive_5xx: 1, max_ejection_percent: 50}", 1, 2))
		must(r.fetch(t.Context(), "red"))
		must(r.fetch(t.Context(), "red"))
		pass(time.Second)

		change("lb_policy: RANDOM")
		r.wantStat("cluster.red.upstream_cx_total", 2)
		mentions(t, r.page("/clusters"), ":1::health_flags::/failed_outlier_check", ":2::rq_total::2")
		change("max_requests_per_connection: 9")
		r.wantStat("cluster.red.upstream_cx_total", 3)

		red := r.srv.Cluster("red")
		request := must(must(red.Pick(upstream.Hint{})).Admit(upstream.Hint{}))
		r.set(cds, listed("red", "outlier_detection: {}, circuit_breakers: {thresholds: [{max_requests: 1}]}", 1, 2))
		_, err := r.fetch(t.Context(), "red")
		wantErr(t, err, upstream.ErrOverflow)
		request.Done(upstream.Result{})
		pass(time.Minute)
		r.wantStat("cluster.red.membership_healthy", 2)
	})
}

func TestLackingSocketClosesAServingCluster(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.backend(1)
		r.start(clustersOnly)
		r.set(cds, staticCluster("red", 1))
		conn := must(r.srv.Cluster("red").Dial(t.Context()))
		defer conn.Close()

		mentions(t, r.push(cds, true, listed("red", "transport_socket: "+extensionConfig, 1)), "transport_socket")
		_, err := r.fetch(t.Context(), "red")
		wantErr(t, err, upstream.ErrNoHealthyHost, errors.ErrUnsupported)
		if _, err := conn.Write([]byte("secret")); err == nil {
			t.Error("a plaintext connection stayed open")
		}
		mentions(t, r.log.String(), "closed to traffic")

		r.set(cds, staticCluster("red", 1))
		same(t, "answer", "1", must(r.fetch(t.Context(), "red")))
	})
}

func TestHTTPSIsNeverSentInPlaintext(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.host(1, nil, func(w http.ResponseWriter, req *http.Request) {
			http.Redirect(w, req, "https://bank.test/", http.StatusFound)
		})
		r.serving()
		response, err := (&http.Client{Transport: r.srv.Cluster("red")}).Get("http://shop.test/")
		if err == nil {
			response.Body.Close()
		}
		wantErr(t, err, upstream.ErrPlaintext)
		r.wantStat("cluster.red.upstream_rq_total", 1)
		r.wantStat("cluster.red.upstream_rq_active", 0)
	})
}

func TestRejectedClusterStillAsksForItsAssignment(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.serving()
		r.push(cds, true, edsCluster("red", "15s", ""), edsCluster("invalid", "15s", "connect_timeout: -1s"), edsCluster("lacking", "15s", ownPolicy),
			edsCluster("closed", "15s", "transport_socket: "+extensionConfig))
		names, _ := r.subscription(eds)
		same(t, "assignments", []string{"closed", "invalid", "lacking", "red"}, names)
		r.set(cds, edsCluster("red", "15s", ""))
		names, _ = r.subscription(eds)
		same(t, "assignments", []string{"red"}, names)
	})
}

func TestRejectedClusterStillAsksForItsSecrets(t *testing.T) {
	for _, fault := range []string{"connect_timeout: -1s", ownPolicy, "transport_socket_matches: [{name: odd, transport_socket: " + extensionConfig + "}]"} {
		bothVariants(t, func(t *testing.T, r *rig) {
			r.serving()
			r.push(cds, true, edsCluster("red", "15s", ""), edsCluster("vault", "15s", sdsSocket+", "+fault))
			names, _ := r.subscription(sds)
			same(t, "secrets beside "+fault, []string{"identity"}, names)
		})
	}
}

func TestShutdownLetsOutboundRequestsFinish(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.host(1, nil, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })
		r.serving()
		result := make(chan error, 1)
		go func() {
			_, err := r.fetch(t.Context(), "red")
			result <- err
		}()
		pass(time.Second)
		wantErr(t, r.srv.Shutdown(t.Context()))
		wantErr(t, <-result)
	})
}

func TestLargeClusterIsListedWhole(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		ports := make([]int, 150)
		for i := range ports {
			ports[i] = i + 1
		}
		r.start(clustersOnly)
		r.set(cds, staticCluster("red", ports...))
		same(t, "hosts in text", len(ports), strings.Count(r.page("/clusters?filter=red"), "::health_flags::"))
		page := r.page("/clusters?filter=red&format=json")
		same(t, "hosts in JSON", len(ports), strings.Count(page, "port_value"))
		same(t, "valid JSON", true, json.Valid([]byte(page)))
		wantErr(t, r.srv.SetHosts("empty"))
		same(t, "valid JSON", true, json.Valid([]byte(r.page("/clusters?format=json"))))
	})
}
