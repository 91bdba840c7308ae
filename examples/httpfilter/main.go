// Httpfilter is a proxy with an HTTP filter of its own, which lets in only the listed tenants. A route can have another list.
//
//	go run ./examples/httpfilter examples/httpfilter/envoy.yaml
//	curl -i -H 'x-tenant: acme' 127.0.0.1:10000
package main

import (
	"context"
	"log"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/server"
)

var tenants = filter.Definition{
	TypeURLs: filter.TypeURLs(new(wrapperspb.StringValue)),
	Fields:   &config.Fields{Rules: []config.Rule{{Message: "google.protobuf.StringValue", Works: "value"}}},
	Denies:   true,
	Build:    build,
}

var refusal = &filter.Reply{Status: http.StatusForbidden, Body: "unknown tenant\n", Details: "tenant_denied"}

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	denied := ctx.Counter("http", ctx.StatPrefix, "tenants.denied")
	configure := func(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
		var list wrapperspb.StringValue
		if !r.Unpack(typed, &list) {
			return nil
		}
		allowed := strings.Fields(list.GetValue())
		if len(allowed) == 0 {
			r.Invalid("value", "names no tenant")
		}
		return &filter.Filter{Hooks: filter.Hooks{
			Request: func(x *filter.Exchange) *filter.Reply {
				if named := x.Request.Header["X-Tenant"]; len(named) != 1 || !slices.Contains(allowed, named[0]) {
					denied.Add(1)
					return refusal
				}
				return nil
			},
			Response: func(_ *filter.Exchange, resp *http.Response) { resp.Header.Add("Vary", "x-tenant") },
		}}
	}
	f := configure(ctx.Report, typed, filter.Level{})
	if f != nil {
		f.PerRoute = configure
	}
	return f
}

var filters = proxy.Filters(proxy.Options{Filters: []filter.Definition{tenants}})

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: httpfilter BOOTSTRAP")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(path string) error {
	boot, err := server.LoadBootstrap(path)
	if err != nil {
		return err
	}
	srv, err := server.New(boot, server.Options{Filters: filters})
	if err != nil {
		return err
	}
	defer srv.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := srv.Start(ctx); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
