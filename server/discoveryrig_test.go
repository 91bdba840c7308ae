package server_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/test/bubble"
	testplane "github.com/hearth/hearth/internal/test/plane"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/ondemand"
	"github.com/hearth/hearth/server"
)

var (
	rtds = xdstype.Runtime.URL
	ecds = xdstype.Extension.URL
	srds = xdstype.Scope.URL
	vhds = xdstype.VirtualHost.URL
	leds = xdstype.Endpoint.URL
)

const (
	sayType      = "type.googleapis.com/google.protobuf.StringValue"
	managerType  = "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"
	onDemandType = "type.googleapis.com/envoy.extensions.filters.http.on_demand.v3.OnDemand"
	onDemand     = `{name: on_demand, typed_config: {"@type": ` + onDemandType + `}},`
)

func deltaOnly(t *testing.T, f func(*testing.T, *rig)) {
	bubble.Test(t, func(t *testing.T) { f(t, newRig(t, true)) })
}

// say is the configuration of a filter that answers with the text. It lets a request pass for "pass", takes a second for "slow",
// is invalid for "bad", and has a lack for "lack". Its build panics for "panic", and takes 6 s for "stall".
func say(text string) string { return fmt.Sprintf(`{"@type": %s, value: %q}`, sayType, text) }

// sayFilter counts the filters that are open.
func sayFilter(open *atomic.Int32) filter.Definition {
	var read func(config.Report, *anypb.Any, filter.Level) *filter.Filter
	read = func(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
		text := new(wrapperspb.StringValue)
		r.Fail("", typed.UnmarshalTo(text))
		switch text.GetValue() {
		case "bad":
			r.Invalid("value", "is bad")
		case "lack":
			r.Unsupported("value", "lacking")
		case "panic":
			panic("boom")
		case "stall":
			time.Sleep(6 * time.Second)
		}
		return &filter.Filter{PerRoute: read, Hooks: filter.Hooks{Request: func(x *filter.Exchange) *filter.Reply {
			switch text.GetValue() {
			case "pass":
				return nil
			case "slow":
				x.Sleep(time.Second)
			}
			return &filter.Reply{Status: http.StatusOK, Body: text.GetValue()}
		}}}
	}
	return filter.Definition{TypeURLs: []string{sayType}, Denies: true, Build: func(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
		open.Add(1)
		ctx.OnClose(func() { open.Add(-1) })
		return read(ctx.Report, typed, filter.Level{})
	}}
}

// boot starts a server with these fields in dynamic_resources, these in its bootstrap, and these clusters. It returns how many
// say filters are open.
func (r *rig) boot(dynamic, fields string, static ...*clusterv3.Cluster) *atomic.Int32 {
	r.t.Helper()
	open := new(atomic.Int32)
	r.options.Filters = proxy.Filters(proxy.Options{Filters: []filter.Definition{ondemand.Definition(), sayFilter(open)}})
	boot := parse(new(bootstrapv3.Bootstrap), `node: {id: test, cluster: test}, static_resources: {},
		dynamic_resources: {ads_config: %s, %s}, %s`, r.api(), dynamic, fields)
	boot.StaticResources.Clusters = append(static, staticCluster("xds", 18000))
	var err error
	r.srv, err = server.New(&server.Bootstrap{Config: boot}, r.options)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(r.srv.Close)
	r.launch()
	return open
}

func (r *rig) api() string {
	return "{api_type: " + map[bool]string{false: "GRPC", true: "DELTA_GRPC"}[r.delta] + ", grpc_services: [{envoy_grpc: {cluster_name: xds}}]}"
}

var listenersOnly = "lds_config: " + ads("0s")

// manager is a connection manager with these fields, and these filters before the router.
func manager(fields, filters string) string {
	return fmt.Sprintf(`{"@type": %s, stat_prefix: http, %s, http_filters: [%s
		{name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]}`, managerType, fields, filters)
}

// front listens on port 80 with these network filters.
func front(filters string) *listenerv3.Listener {
	return parse(new(listenerv3.Listener), "name: front, address: {socket_address: {address: 127.0.0.1, port_value: 80}}, filter_chains: [{filters: [%s]}]", filters)
}

func httpFront(fields, filters string) *listenerv3.Listener {
	return front("{name: http, typed_config: " + manager(fields, filters) + "}")
}

func fromRDS(table string) string {
	return fmt.Sprintf("rds: {route_config_name: %s, config_source: %s}", table, ads("15s"))
}

// answering is the fields of a virtual host whose one route answers with the text, and has these fields too.
func answering(name, domain, text, fields string) string {
	return fmt.Sprintf(`name: %q, domains: [%q], routes: [{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: %q}}, %s}]`, name, domain, text, fields)
}

func tableAnswering(name, text, fields string) *routev3.RouteConfiguration {
	return parse(new(routev3.RouteConfiguration), "name: %s, virtual_hosts: [{%s}], %s", name, answering("all", "*", text, ""), fields)
}

// ask is [rig.get] for port 80, with headers as "Name: value".
func (r *rig) ask(headers ...string) string {
	request := must(http.NewRequestWithContext(context.Background(), http.MethodGet, "http://127.0.0.1:80/", nil))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := (&http.Transport{DialContext: r.net.Dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "refused"
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Sprint("status ", response.StatusCode)
	}
	return string(must(io.ReadAll(response.Body)))
}

// askLater returns when the request has got as far as it can for now.
func (r *rig) askLater(headers ...string) <-chan string {
	answer := make(chan string, 1)
	go func() { answer <- r.ask(headers...) }()
	synctest.Wait()
	return answer
}

func (r *rig) wantReply(want string, headers ...string) {
	r.t.Helper()
	same(r.t, fmt.Sprint("the answer to ", headers), want, r.ask(headers...))
}

func (r *rig) wantAsked(typeURL string, want ...string) {
	r.t.Helper()
	got, _ := r.subscription(typeURL)
	same(r.t, "the subscription", want, got)
}

// named sends resources under these names, and removes those that are nil.
func (r *rig) named(typeURL string, resources map[string]proto.Message) (nack string) {
	r.t.Helper()
	response := testplane.Response{Type: typeURL, Version: r.Nonce()}
	for name, m := range resources {
		if m == nil {
			response.Removed = append(response.Removed, name)
		} else {
			response.Resources = append(response.Resources, testplane.Wrap(typeURL, name, response.Version, must(proto.Marshal(m))))
		}
	}
	return r.respond(response)
}

// reconnect ends the stream, and waits for the next.
func (r *rig) reconnect() {
	r.Cut()
	pass(time.Second)
}

// pendingText is what the server says that it waits for.
func (r *rig) pendingText() string {
	synctest.Wait()
	return fmt.Sprint(r.srv.Status().Pending)
}
