package lds_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server"
)

func greeter(fc *lds.FilterContext, cfg *anypb.Any) (lds.Filter, error) {
	var greeting wrapperspb.StringValue
	if err := cfg.UnmarshalTo(&greeting); err != nil {
		return nil, err
	}
	greeted := fc.Counter("greeter", fc.Listener, "greeted")
	return func(_ context.Context, conn *lds.Conn) {
		fmt.Fprintf(conn, "%s, client %d\n", greeting.GetValue(), greeted.Add(1))
	}, nil
}

func Example() {
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "socket")

	var boot server.Bootstrap
	if err := boot.Merge("example", []byte(`
static_resources:
  listeners:
  - name: front
    address: {pipe: {path: `+path+`}}
    filter_chains:
    - filters:
      - name: greeter
        typed_config: {"@type": type.googleapis.com/google.protobuf.StringValue, value: Hello}
`)); err != nil {
		log.Fatal(err)
	}
	srv, err := server.New(&boot, server.Options{
		Filters: map[string]lds.Factory{"type.googleapis.com/google.protobuf.StringValue": greeter},
		Logger:  slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	if err := srv.Start(context.Background()); err != nil {
		log.Fatal(err)
	}

	conn, err := net.Dial("unix", path)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	_, _ = io.Copy(os.Stdout, conn)
	// Output: Hello, client 1
}
