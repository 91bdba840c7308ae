// Customfilter is a data plane with a protocol of its own. A client sends one line: "WHERE service" is answered with the
// address of one of the service's hosts, and "CALL service" connects the client to one. Hearth does the rest.
//
//	go run ./examples/customfilter examples/customfilter/envoy.yaml
//	echo WHERE web | nc 127.0.0.1 10000
//
// In the sample bootstrap the host of web is 127.0.0.1:8080. Only CALL needs a server there.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/upstream"
)

// A real filter would define a message of its own. This one takes a map from services to cluster names.
var filters = map[string]lds.Factory{"type.googleapis.com/google.protobuf.Struct": switchboard}

func switchboard(fc *lds.FilterContext, config *anypb.Any) (lds.Filter, error) {
	var names structpb.Struct
	if err := config.UnmarshalTo(&names); err != nil {
		return nil, err
	}
	services := map[string]*upstream.Cluster{}
	for service, cluster := range names.GetFields() {
		services[service] = fc.Cluster(cluster.GetStringValue())
	}
	calls := fc.Counter("switchboard", fc.Listener, "calls_total")

	return func(ctx context.Context, conn *lds.Conn) {
		client := bufio.NewReader(conn)
		_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
		line, err := client.ReadSlice('\n')
		verb, service, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
		if err != nil || services[service] == nil || verb != "WHERE" && verb != "CALL" {
			fmt.Fprintln(conn, "ERROR say WHERE or CALL, and the name of a service")
			return
		}
		_ = conn.SetReadDeadline(time.Time{})
		pick, err := services[service].Pick(upstream.Hint{})
		if err != nil {
			fmt.Fprintln(conn, "ERROR", err)
			return
		}
		if verb == "WHERE" {
			fmt.Fprintln(conn, pick.Host().Addr())
			pick.Done(upstream.Result{})
			return
		}
		backend, err := pick.Dial(ctx, upstream.Hint{})
		if err != nil {
			fmt.Fprintln(conn, "ERROR", err)
			return
		}
		calls.Add(1)
		context.AfterFunc(ctx, func() { backend.Close() }) // ctx ends when the filter returns, or must
		go func() {
			_, _ = io.Copy(backend, client)
			_ = backend.(interface{ CloseWrite() error }).CloseWrite()
		}()
		_, _ = io.Copy(conn, backend)
	}, nil
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: customfilter BOOTSTRAP")
	}
	boot, err := server.LoadBootstrap(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	srv, err := server.New(boot, server.Options{Filters: filters})
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := srv.Start(ctx); err != nil {
		log.Fatal(err)
	}
	<-ctx.Done()
}
