package connectionlimit_test

import (
	"io"
	"net"
	"testing"

	"go.uber.org/goleak"

	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/connectionlimit"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConnectionsPastTheLimitAreClosed(t *testing.T) {
	p := proxytest.Setup{
		Definitions: []filter.Definition{connectionlimit.Definition()},
		Network:     proxytest.Filter("limit", "filters.network.connection_limit.v3.ConnectionLimit", "stat_prefix: front, max_connections: 1, delay: 0.01s"),
	}.Start(t)
	proxytest.Same(t, "the first", "200 web", p.Get("/").String())
	second, err := net.Dial("tcp", p.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	sent, _ := io.ReadAll(second)
	proxytest.Same(t, "what the second got", "", string(sent))
	p.Counts("connection_limit.front.limited_connections", 1)
	proxytest.Same(t, "the first again", "200 web", p.Get("/").String())

	p.Client.CloseIdleConnections()
	p.Counts("connection_limit.front.active_connections", 0)
	proxytest.Same(t, "once there is room", "200 web", p.Get("/").String())
}
