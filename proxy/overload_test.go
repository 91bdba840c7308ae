package proxy_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hearth/hearth/lds/proxyprotocol"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestOverloadRefusesRequests(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pressure")
	p := proxytest.Setup{Extra: fmt.Sprintf(`overload_manager: {refresh_interval: 0.005s, resource_monitors: [%s],
		actions: [{name: envoy.overload_actions.stop_accepting_requests, triggers: [{name: file, threshold: {value: 0.5}}]}]}`,
		proxytest.Filter("file", "resource_monitors.injected_resource.v3.InjectedResourceConfig", fmt.Sprintf("filename: %q", path)))}.Start(t)
	for _, step := range []struct {
		pressure int
		want     string
	}{{1, "503 envoy overloaded"}, {0, "200 web"}} {
		equal(t, "writing", os.WriteFile(path, fmt.Append(nil, step.pressure), 0o600), nil)
		p.Counts("overload.envoy.overload_actions.stop_accepting_requests.active", step.pressure)
		equal(t, "answer", p.Get("/").String(), step.want)
	}
	p.Counts("http.test.downstream_rq_overload_close", 1)
}

func TestProxyProtocolClientIsTheTrustedOne(t *testing.T) {
	p := proxytest.Setup{
		Definitions: []filter.Definition{{TypeURLs: []string{proxyprotocol.TypeURL}, Network: proxyprotocol.Factory()}},
		Listener:    "listener_filters: [" + proxytest.Filter("header", "filters.listener.proxy_protocol.v3.ProxyProtocol", "") + "]",
		Manager:     "use_remote_address: true",
		Table: `response_headers_to_add: [{header: {key: seen,
			value: "%DOWNSTREAM_REMOTE_ADDRESS% %DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT% %DOWNSTREAM_LOCAL_ADDRESS%"}}]`,
	}.Start(t)
	conn, err := net.Dial("tcp", p.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "PROXY TCP4 192.0.2.1 192.0.2.2 11 22\r\nGET / HTTP/1.1\r\nHost: site.test\r\nConnection: close\r\n\r\n")
	answer, err := io.ReadAll(conn)
	if want := "192.0.2.1:11 127.0.0.1 192.0.2.2:22\r\n"; err != nil || !strings.Contains(string(answer), want) {
		t.Errorf("got %q and %v, want a header %q", answer, err, want)
	}
}
