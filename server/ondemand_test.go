package server_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/upstream"
)

func TestClusterOnDemand(t *testing.T) {
	bothVariants(t, func(t *testing.T, r *rig) {
		r.backend(1)
		r.boot(listenersOnly, "")
		r.set(lds, httpFront(`route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster_header: x-to}}]}]}`,
			`{name: on_demand, typed_config: {"@type": `+onDemandType+`, odcds: {source: {ads: {}}, timeout: 3s}}},`))
		first, second := r.askLater("X-To: red"), r.askLater("X-To: red")
		r.wantAsked(cds, "red")
		mentions(t, r.pendingText(), `requested cluster "red"`, "on-demand CDS")
		r.add(cds, edsCluster("red", "15s", ""))
		same(t, "answers before it is warm", 0, len(first))
		r.add(eds, assignment("red", 1))
		same(t, "answers", []string{"1", "1"}, []string{<-first, <-second})
		mentions(t, r.page("/config_dump"), `"red"`)

		for _, wait := range []time.Duration{3 * time.Second, 0} {
			began := time.Now()
			r.wantReply("status 503", "X-To: silent")
			same(t, "the wait", wait, time.Since(began))
		}
		r.wantStat("cluster_manager.odcds.init_fetch_timeout", 1)
		pass(2 * warm.UnmetLife)
		r.reconnect()
		r.wantAsked(cds, "red")
		r.wantReply("1", "X-To: red")

		r.set(cds)
		r.wantReply("status 503", "X-To: red")
		r.add(cds, staticCluster("red", 1))
		r.wantReply("1", "X-To: red")
		pass(warm.DemandIdle + time.Minute)
		same(t, "clusters", []string{"xds"}, r.srv.Clusters())
		r.wantPending()
	})
}

func TestTCPProxyFetchesItsCluster(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.backend(1)
		r.boot(listenersOnly, "")
		r.set(lds, front(`{name: tcp, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy,
			stat_prefix: tcp, cluster: red, on_demand: {odcds_config: {ads: {}}}}}`))
		first := r.askLater()
		r.add(cds, staticCluster("red", 1))
		same(t, "answer", "1", <-first)
	})
}

func (r *rig) fetchLater(name string) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := r.srv.FetchCluster(context.Background(), name)
		result <- err
	}()
	synctest.Wait()
	return result
}

func TestFetchClusterSaysWhyItFails(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot("", "")
		missing, invalid, silent := r.fetchLater("missing"), r.fetchLater("invalid"), r.fetchLater("silent")
		r.named(cds, map[string]proto.Message{"missing": nil, "invalid": edsCluster("invalid", "0s", "connect_timeout: -1s")})
		for want, result := range map[string]<-chan error{
			"does not have it": missing, "connect_timeout": invalid, "timed out after 5s": silent,
			"cannot be the name": r.fetchLater(strings.Repeat("x", warm.MaxDemandSize+1)), `"*": that cannot`: r.fetchLater("*"),
		} {
			err := <-result
			mentions(t, fmt.Sprint(err), want)
			same(t, "is ErrUnknownCluster", true, errors.Is(err, upstream.ErrUnknownCluster))
		}
	})
}

func TestNamesOnDemandAreBounded(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot("", "")
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		var err error
		for i := range warm.MaxUnmet + 10 {
			_, err = r.srv.FetchCluster(gone, fmt.Sprint("junk", i))
		}
		mentions(t, err.Error(), "too many names")
		asked, _ := r.subscription(cds)
		same(t, "names asked for", warm.MaxUnmet, len(asked))
		pass(warm.DemandTimeout + 2*warm.UnmetLife)
		r.wantAsked(cds)
		r.wantPending()
		result := r.fetchLater("red")
		r.add(cds, staticCluster("red", 1))
		same(t, "error", nil, <-result)
	})
}

func TestClusterStaysWhileTheWildcardOrADemandHasIt(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(clustersOnly, "")
		r.set(cds)
		result := r.fetchLater("red")
		r.add(cds, staticCluster("red", 1))
		same(t, "error", nil, <-result)
		pass(warm.DemandIdle + time.Minute)
		r.wantAsked(cds)
		r.wantPort("red", 1)
		r.named(cds, map[string]proto.Message{"red": nil})
		same(t, "clusters", []string{"xds"}, r.srv.Clusters())
	})
}
