package server_test

import (
	"testing"
	"testing/synctest"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
)

const frontURL = "http://127.0.0.1:80/"

func TestDryRunAsksTheHTTPFilterFromECDS(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		open := r.boot(listenersOnly, "")
		r.set(lds, httpFront(inlineRouted, discovered(sayType, "")))
		pass(15 * time.Second)
		mentions(t, r.explained(frontURL), "Fails: ", "has no configuration from ECDS; the client gets 500")
		for _, text := range []string{"one", "two"} {
			r.add(ecds, liveFilter(say(text)))
			mentions(t, r.explained(frontURL), "May fail: ", "it has no dry run", "may decide otherwise: live")
		}
		pass(time.Millisecond)
		same(t, "filters open after the dry runs", 1, open.Load())
		r.push(ecds, false, liveFilter(say("lack")))
		mentions(t, r.explained(frontURL), "Fails: ", "is closed", "ECDS", "the client gets 503")
	})
}

func TestDryRunAsksTheNetworkFilterFromECDS(t *testing.T) {
	deltaOnly(t, func(t *testing.T, r *rig) {
		r.boot(listenersOnly, "")
		r.set(lds, front(discovered(managerType, "")))
		pass(15 * time.Second)
		mentions(t, r.explained(frontURL), "Fails: ", "has no configuration from ECDS")
		r.add(ecds, liveFilter(manager(inlineRouted, "")))
		mentions(t, r.explained(frontURL), "Passes: ", "answers by itself; the client gets 200")
	})
}

func TestDryRunFetchesNoCluster(t *testing.T) {
	for name, listener := range map[string]*listenerv3.Listener{
		"on_demand": oneRoute(toWeb, `{name: fetch, typed_config: {"@type": `+onDemandType+`, odcds: {source: {ads: {}}}}},`),
		"tcp_proxy": front(`{name: fetch, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy,
			stat_prefix: tcp, cluster: web, on_demand: {odcds_config: {ads: {}}}}}`),
	} {
		t.Run(name, func(t *testing.T) {
			deltaOnly(t, func(t *testing.T, r *rig) {
				r.backend(1)
				r.boot(listenersOnly, "")
				r.set(lds, listener)
				mentions(t, r.explained(frontURL), "May fail: goes to cluster web if the control plane sends it", "would ask the control plane")
				synctest.Wait()
				r.wantPending()

				answer := r.askLater()
				r.add(cds, staticCluster("web", 1))
				same(t, "the real answer", "1", <-answer)
				mentions(t, r.explained(frontURL), "Passes: goes to cluster web")
			})
		})
	}
}
