package setfilterstate_test

import (
	"errors"
	"fmt"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/setfilterstate"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const kind = "filters.http.set_filter_state.v3.Config"

var definitions = []filter.Definition{setfilterstate.Definition(), setfilterstate.NetworkDefinition()}

func value(key, format string) string {
	return fmt.Sprintf("{object_key: %s, factory_key: envoy.string, skip_if_empty: true, format_string: {omit_empty_values: true, text_format_source: {inline_string: %q}}}", key, format)
}

func TestStateReachesRoutesAndFormats(t *testing.T) {
	p := proxytest.Setup{
		Definitions: definitions, Web: proxytest.Echo("X-State"),
		Network: proxytest.Filter("note", "filters.network.set_filter_state.v3.Config", "on_new_connection: ["+value("peer", "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%")+"]"),
		Filters: proxytest.Filter("note", kind, "clear_route_cache: true, on_request_headers: ["+value("tenant", "%REQ(x-tenant)%")+"]"),
		Host:    `request_headers_to_add: [{header: {key: x-state, value: "%FILTER_STATE(peer:PLAIN)%/%FILTER_STATE(tenant:PLAIN)%"}}]`,
		Routes: proxytest.List("{match: {prefix: /, filter_state: [{key: tenant, string_match: {exact: gold}}]}, direct_response: {status: 202}}",
			proxytest.Route("/own", proxytest.PerRoute("note", kind, "on_request_headers: ["+value("tenant", "own")+"]")), proxytest.Route("/", "")),
	}.Start(t)
	proxytest.Same(t, "both filters", "200 / 127.0.0.1/tin", p.Get("/", "X-Tenant: tin").String())
	proxytest.Same(t, "a route's value comes later", "200 /own 127.0.0.1/own", p.Get("/own", "X-Tenant: tin").String())
	proxytest.Same(t, "matched again", "202", p.Get("/", "X-Tenant: gold").String())
	proxytest.Same(t, "the next request starts afresh", "200 / 127.0.0.1/", p.Get("/").String())
}

func TestStateThatSteersEnvoyIsALack(t *testing.T) {
	_, err := proxytest.Setup{Definitions: definitions, Filters: proxytest.Filter("note", kind,
		"on_request_headers: [{object_key: envoy.network.upstream_server_name, format_string: {text_format_source: {inline_string: a}}}]")}.Try(t)
	proxytest.Same(t, fmt.Sprint(err), true, errors.Is(err, errors.ErrUnsupported))
}
