package server_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"testing"

	"google.golang.org/protobuf/types/known/anypb"

	listeners "github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server"
)

func TestSuccessorGetsTheAdminPortWhileClientsDrain(t *testing.T) {
	const filterType = "type.googleapis.com/google.protobuf.Empty"
	bind := func(port int) net.Listener { return must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))) }
	free := bind(0)
	free.Close()
	boot := new(server.Bootstrap)
	same(t, "error", nil, boot.Merge("test.yaml", fmt.Appendf(nil, `{admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}},
		static_resources: {listeners: [{name: front, address: {socket_address: {address: 127.0.0.1, port_value: %d}},
			filter_chains: [{filters: [{name: hold, typed_config: {"@type": %s}}]}]}]}}`, free.Addr().(*net.TCPAddr).Port, filterType)))
	srv := must(server.New(boot, server.Options{Logger: slog.New(slog.DiscardHandler), Filters: map[string]listeners.Factory{
		filterType: func(fc *listeners.FilterContext, _ *anypb.Any) (listeners.Filter, error) {
			return func(ctx context.Context, conn *listeners.Conn) {
				fmt.Fprint(conn, "a")
				<-fc.Stopping().Done()
				fmt.Fprint(conn, "b")
				<-ctx.Done()
			}, nil
		},
	}}))
	defer srv.Close()
	same(t, "error", nil, srv.Start(t.Context()))
	client := must(net.Dial("tcp", free.Addr().String()))
	defer client.Close()
	must(io.ReadFull(client, make([]byte, 1)))

	go srv.Shutdown(t.Context()) //nolint:errcheck // Close ends it
	must(io.ReadFull(client, make([]byte, 1)))
	bind(srv.AdminAddr().(*net.TCPAddr).Port).Close()
}
