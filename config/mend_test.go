package config

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/anypb"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
)

func TestRefusalNamesTheMend(t *testing.T) {
	const tcpProxy = "envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy"
	for _, c := range []struct{ name, typ, want string }{
		{"a", "envoy.extensions.filters.network.tcp_proxy.v3.TCPProxy", "; did you mean " + tcpProxy + "?"},
		{"a", "envoy.extension.filters.network.tcp_proxy.v3.TcpProxi", "; did you mean " + tcpProxy + "?"},
		{"a", "envoy.config.filter.network.tcp_proxy.v2.TcpProxy", "v2 API, so use " + tcpProxy},
		{"a", "envoy.config.filter.network.other.v2alpha.Other", "v2 API, so use its successor in v3"},
		{"envoy.router", "", "so use envoy.filters.http.router with its typed_config"},
		{"a", "envoy.extensions.filters.http.lua.v3.Lua", "v3.Lua)"},
		{"a", tcpProxy, "v3.TcpProxy)"},
	} {
		r := NewReport()
		if r.Skip(c.name, &anypb.Any{TypeUrl: c.typ}, false) || !strings.HasSuffix(r.Err().Error(), c.want) {
			t.Errorf("got %v, want it to end in %s", r.Err(), c.want)
		}
	}
}
