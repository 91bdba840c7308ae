package proxy_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/hearth/hearth/upstream"
)

func echo(c *net.TCPConn) { _, _ = io.Copy(c, c) }

func greeter(t *testing.T, name string) string {
	return tcpBackend(t, func(c *net.TCPConn) { fmt.Fprint(c, name) })
}

func TestTCPCarriesBulkAcrossBursts(t *testing.T) {
	t.Parallel()
	f := setup{tcp: "cluster: web", clusters: web(tcpBackend(t, echo))}.start(t)
	data := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	w := f.dial()
	go func() {
		for i := range 8 {
			_, _ = w.Write(data[i<<20:][:1<<20])
			time.Sleep(150 * time.Millisecond) // together longer than a burst, which is a second
		}
		_ = w.CloseWrite()
	}()
	if !bytes.Equal([]byte(w.rest()), data) {
		t.Error("the echo differs")
	}
	f.counts("tcp.test.downstream_cx_rx_bytes_total", len(data))
	f.counts("tcp.test.downstream_cx_tx_bytes_total", len(data))
}

func TestTCPBytesCountWhileTheConnectionIsOpen(t *testing.T) {
	f := setup{tcp: "cluster: web", clusters: web(tcpBackend(t, echo))}.start(t)
	f.dial().send("hello")
	f.counts("tcp.test.downstream_cx_rx_bytes_total", 5)
	f.counts("tcp.test.downstream_cx_tx_bytes_total", 5)
}

func TestTCPHalfCloseByServer(t *testing.T) {
	late := make(chan string, 1)
	f := setup{tcp: "cluster: web", clusters: web(tcpBackend(t, func(c *net.TCPConn) {
		_ = c.CloseWrite()
		text, _ := io.ReadAll(c)
		late <- string(text)
	}))}.start(t)
	w := f.dial()
	equal(t, "from the server", w.rest(), "")
	must(t, w.send("still here").CloseWrite())
	equal(t, "from the client", receive(t, late), "still here")
}

func TestTCPTimeouts(t *testing.T) {
	for field, stat := range map[string]string{"idle_timeout": "idle_timeout", "max_downstream_connection_duration": "max_downstream_connection_duration"} {
		f := setup{tcp: "cluster: web, " + field + ": 0.05s", clusters: web(tcpBackend(t, echo))}.start(t)
		if _, err := f.dial().in.ReadByte(); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%s: a stream that was cut ended with %v", field, err)
		}
		f.counts("tcp.test."+stat, 1)
	}
}

func TestTCPTrafficOneWayIsNotIdle(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		f := setup{tcp: "cluster: web, idle_timeout: 1s", clusters: web(tcpBackend(t, func(c net.Conn) {
			for range 30 {
				fmt.Fprint(c, ".")
				time.Sleep(50 * time.Millisecond)
			}
		}))}.start(t)
		equal(t, "bytes", len(f.dial().rest()), 30)
	})
}

func TestTCPConnectRetries(t *testing.T) {
	clusters := web(refusing(t), greeter(t, "up"))
	patient := setup{tcp: "cluster: web, max_connect_attempts: 2", clusters: clusters}.start(t)
	hasty := setup{tcp: "cluster: web", clusters: clusters}.start(t)
	got := map[string]int{}
	for range 4 {
		got["patient "+patient.dial().rest()]++
		got["hasty "+hasty.dial().rest()]++
	}
	equal(t, "answers", got, map[string]int{"patient up": 4, "hasty up": 2, "hasty ": 2})
}

func TestTCPRetriesOnTheNextClusterOfAComposite(t *testing.T) {
	f := setup{tcp: "cluster: all, max_connect_attempts: 2", clusters: []string{
		cluster("first", "", refusing(t)), cluster("second", "", greeter(t, "second")),
		`{name: all, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: composite, typed_config: {
			"@type": ` + extensions + `clusters.composite.v3.ClusterConfig, clusters: [{name: first}, {name: second}]}}}`,
	}}.start(t)
	equal(t, "answer", f.dial().rest(), "second")
	f.counts("cluster.first.upstream_cx_connect_fail", 1)
}

// oneAtATime is the fields of a cluster whose hosts each take one request or connection, and at which one more may wait.
const oneAtATime = `circuit_breakers: {thresholds: [{max_pending_requests: 1}]},
	typed_extension_protocol_options: {hearth.upstream.v1.HostOptions: {"@type": type.googleapis.com/xds.type.v3.TypedStruct,
	type_url: type.googleapis.com/hearth.upstream.v1.HostOptions, value: {max_requests: 1}}}`

func TestTCPQueuesWhileEveryHostIsFull(t *testing.T) {
	f := setup{tcp: "cluster: web", clusters: []string{cluster("web", oneAtATime, tcpBackend(t, echo))}}.start(t)
	first := f.dial().send("1")
	_, err := first.in.ReadByte()
	must(t, err)
	second := f.dial()
	must(t, second.send("sent while it waits").CloseWrite())
	f.counts("cluster.web.upstream_rq_pending_active", 1)

	equal(t, "past max_pending_requests", f.dial().rest(), "")
	f.counts("cluster.web.upstream_rq_pending_overflow", 1)
	f.counts("cluster.web.upstream_cx_total", 1)

	must(t, first.CloseWrite())
	equal(t, "once the first has ended", second.rest(), "sent while it waits")
	f.counts("cluster.web.upstream_rq_pending_active", 0)
	f.counts("cluster.web.upstream_rq_active", 0)
}

func TestTCPLeavesTheQueueAtItsIdleTimeout(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		f := setup{tcp: "cluster: web, idle_timeout: 3s", clusters: []string{cluster("web", oneAtATime, refusing(t))}}.start(t)
		held, err := f.Cluster("web").Pick(upstream.Hint{})
		must(t, err)
		defer held.Done(upstream.Result{})
		start := time.Now()
		equal(t, "bytes", f.dial().rest(), "")
		equal(t, "the wait", time.Since(start), 3*time.Second)
		f.counts("tcp.test.idle_timeout", 1)
		f.counts("cluster.web.upstream_rq_pending_active", 0)
	})
}

func TestTCPWeightsAndHashing(t *testing.T) {
	f := setup{
		tcp: "weighted_clusters: {clusters: [{name: a, weight: 1}, {name: b, weight: 3}]}, hash_policy: [{source_ip: {}}]",
		clusters: []string{
			cluster("a", "", greeter(t, "a")),
			cluster("b", "lb_policy: RING_HASH", greeter(t, "b1"), greeter(t, "b2"), greeter(t, "b3")),
		},
	}.start(t)
	got := map[string]int{}
	for range 200 {
		w := f.dial()
		got[w.rest()]++
		w.Close()
	}
	if len(got) != 2 || got["a"] < 20 || got["a"] > 85 {
		t.Errorf("got %v, want about 50 for a and the rest for one host of b", got)
	}
}

func TestTCPUnknownClusterCloses(t *testing.T) {
	f := setup{tcp: "cluster: missing"}.start(t)
	equal(t, "bytes", f.dial().rest(), "")
	f.counts("tcp.test.downstream_cx_no_route", 1)
}
