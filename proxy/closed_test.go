package proxy_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/proxytest"
	"github.com/hearth/hearth/server"
)

// publish replaces the file of a source with one that has a resource, or none if it has no fields.
func publish(t testing.TB, path, kind, fields string) {
	if fields != "" {
		fields = `{"@type": type.googleapis.com/envoy.config.` + kind + ", " + fields + "}"
	}
	must(t, os.WriteFile(path+".new", []byte("{resources: ["+fields+"]}"), 0o600))
	must(t, os.Rename(path+".new", path))
}

// twoListeners starts two listeners that follow one route table, and returns them with a function that replaces it.
func twoListeners(t *testing.T, options proxy.Options, filters, first string) (fronts []*front, update func(table string)) {
	path := filepath.Join(t.TempDir(), "rds.yaml")
	update = func(table string) { publish(t, path, "route.v3.RouteConfiguration", "name: shared, "+table) }
	update(first)
	var listeners []string
	sockets := map[string]lds.Socket{}
	for i := range 2 {
		l := listen(t)
		sockets[l.Addr().String()], fronts = socket{l}, append(fronts, &front{t: t, addr: l.Addr().String()})
		manager := proxytest.Filter("main", "filters.network.http_connection_manager.v3.HttpConnectionManager", fmt.Sprintf(
			"stat_prefix: l%d, http_filters: [%s], rds: {route_config_name: shared, config_source: {path_config_source: {path: %q}}}", i, list(filters, router), path))
		listeners = append(listeners, fmt.Sprintf("{name: l%d, address: {socket_address: {address: 127.0.0.1, port_value: %d}}, filter_chains: [{filters: [%s]}]}",
			i, l.Addr().(*net.TCPAddr).Port, manager))
	}
	boot, opts := new(server.Bootstrap), setup{options: options}.serverOptions()
	must(t, boot.Merge("test.yaml", []byte("static_resources: {listeners: ["+list(listeners...)+"]}")))
	opts.Bind = func(_, address string) (lds.Socket, error) { return sockets[address], nil }
	srv, err := server.New(boot, opts)
	must(t, err)
	t.Cleanup(srv.Close)
	must(t, srv.Start(t.Context()))
	return fronts, update
}

func TestALackClosesTheSmallestPartOfARouteTable(t *testing.T) {
	table := func(top, host, route, match string) string {
		const rest = "{match: {prefix: /}, direct_response: {status: 200}}"
		guarded := "{" + list("match: {"+match+"}, direct_response: {status: 200}", route) + "}"
		return list(top, "virtual_hosts: [{"+list("name: a, domains: [site.test]", host, "routes: ["+list(guarded, rest)+"]")+`}, {name: b, domains: ["*"], routes: [`+rest+"]}]")
	}
	const admin = "prefix: /admin"
	lack := "typed_per_filter_config: {f: " + text("lack") + "}"
	open := table("", "", "", admin)
	fronts, update := twoListeners(t, byText(func(string) filter.Hooks { return filter.Hooks{} }), textFilters("f"), open)
	kept := []*wire{fronts[0].dial(), fronts[1].dial()}
	for _, c := range [][2]string{
		{open, "200 200 200"},
		{table("", "", lack, admin), "503 200 200"},
		{table("", lack, "", admin), "503 503 200"},
		{table(lack, "", "", admin), "503 503 503"},
		{open, "200 200 200"},
		{table("", "", "", "path_match_policy: {name: p, typed_config: "+text("a")+"}"), "503 503 200"}, // it might match any path
	} {
		update(c[0])
		for _, w := range kept {
			eventually(t, func() error {
				status := func(head string) int { return w.send(head).answer().StatusCode }
				got := fmt.Sprint(status(request("GET", "/admin")), status(request("GET", "/")), status("GET / HTTP/1.1\r\nHost: other\r\n\r\n"))
				if got != c[1] {
					return fmt.Errorf("got %s, want %s, for %s", got, c[1], c[0])
				}
				return nil
			})
		}
	}
}

func TestListenersShareATableButNotTheirFilters(t *testing.T) {
	var first, differs atomic.Value
	stamp := filter.Definition{TypeURLs: []string{textType}, Fields: textFields, Build: func(ctx *filter.Context, _ *anypb.Any) *filter.Filter {
		reply := &filter.Reply{Status: http.StatusOK, Body: ctx.StatPrefix}
		return &filter.Filter{PerRoute: func(config.Report, *anypb.Any, filter.Level) *filter.Filter {
			return &filter.Filter{Hooks: onRequest(func(x *filter.Exchange) *filter.Reply {
				first.CompareAndSwap(nil, x.Route)
				differs.Store(first.Load() != x.Route)
				return reply
			})}
		}}
	}}
	fronts, _ := twoListeners(t, proxy.Options{Filters: []filter.Definition{stamp}}, textFilters("f"),
		`virtual_hosts: [{name: a, domains: ["*"], routes: [{match: {prefix: /}, direct_response: {status: 500}, typed_per_filter_config: {f: `+text("a")+`}}]}]`)
	equal(t, "answers", fronts[0].get("/").body+" "+fronts[1].get("/").body, "l0 l1")
	equal(t, "the route is a copy", differs.Load().(bool), false)
}
