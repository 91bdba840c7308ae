package hearthtest_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/hearthtest"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/proxyless"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	kind     = `"@type": type.googleapis.com/envoy.`
	clusters = `{` + kind + `config.cluster.v3.Cluster, name: v1, type: EDS, eds_cluster_config: {eds_config: {ads: {}}}},
		{` + kind + `config.cluster.v3.Cluster, name: v2}, {` + kind + `config.cluster.v3.Cluster, name: idle, type: EDS, eds_cluster_config: {eds_config: {ads: {}}}}`
	listener = `{` + kind + `config.listener.v3.Listener, name: front, address: {socket_address: {address: 0.0.0.0, port_value: 80}},
		filter_chains: [{filters: [{name: http, typed_config: {` + kind + `extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
		stat_prefix: front, rds: {route_config_name: table, config_source: {ads: {}}},
		http_filters: [{name: router, typed_config: {` + kind + `extensions.filters.http.router.v3.Router}}]}}]}]}`
)

func table(action string) string {
	return `{` + kind + `config.route.v3.RouteConfiguration, name: table, virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {` + action + `}}]}]}`
}

func file(resources ...string) string { return "{resources: [" + strings.Join(resources, ", ") + "]}" }

func named(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) }
}

var options = hearthtest.Options{Backends: map[string]http.Handler{"v1": named("one"), "v2": named("two")}}

func expect(t *testing.T, client *http.Client, want string) {
	t.Helper()
	resp, err := client.Get("http://0.0.0.0:80")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if got, err := io.ReadAll(resp.Body); string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestPushes(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := hearthtest.New(t, "", options)
		is(t, s.Push(file(clusters, listener)), hearthtest.ErrWarming)
		is(t, s.Push(file(table("cluster: v1"))), nil)
		expect(t, s.Client(), "one")
		is(t, s.Push(file(table("cluster: v2"))), nil)
		expect(t, s.Client(), "two")

		err := s.Push(file(table("cluster: v1, timeout: -1s")))
		is(t, err, hearthtest.ErrNACK)
		if !strings.Contains(err.Error(), "timeout") {
			t.Errorf("the NACK is %v", err)
		}
		expect(t, &http.Client{Transport: &http.Transport{DialContext: s.Dial, DisableKeepAlives: true}}, "two")

		is(t, s.Remove("front"), nil)
		_, err = s.Client().Get("http://web") // there is none
		is(t, err, proxyless.ErrNoListener)
	})
}

func TestStaticClusterGetsItsBackend(t *testing.T) {
	s := hearthtest.New(t, "static_resources: {clusters: [{name: v1, type: STRICT_DNS}]}", options)
	expect(t, &http.Client{Transport: s.Cluster("v1")}, "one")
}

func TestDumpOfOneServerStartsAnother(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		first, dump := hearthtest.New(t, "", hearthtest.Options{}), httptest.NewRecorder()
		is(t, first.Push(file(clusters, listener, table("cluster: v1"))), nil)
		first.AdminHandler().ServeHTTP(dump, httptest.NewRequest(http.MethodGet, "/config_dump?include_eds", nil))
		expect(t, hearthtest.FromDump(t, dump.Body.Bytes(), options).Client(), "one")
	})
}
