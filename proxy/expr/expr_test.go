package expr_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	celpb "cel.dev/expr"
	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/expr"
	"github.com/hearth/hearth/proxy/stream"
)

var env = expr.Env{Node: &corev3.Node{Id: "shelf-0"}}

func TestAttributes(t *testing.T) {
	info := &stream.Info{
		Peer: &stream.Peer{ServerName: "site.test"}, Client: netip.MustParseAddrPort("10.0.0.1:7"), Start: time.Unix(86400, 0),
		Request: httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/a/b?c=d", strings.NewReader("body")),
		Route:   &stream.Route{Name: "books"}, Status: 503, Flags: []stream.Flag{stream.NoHealthyUpstream, stream.NoRoute}, Duration: time.Second,
	}
	info.Request.Header["X-A"] = []string{"1", "2"}
	info.SetMetadata("ns", "k", structpb.NewNumberValue(3))
	info.SetFilterState("k", stream.Text("state"))
	const failed = "an error"
	for text, want := range map[string]string{
		"request.method + request.path":            "POST/a/b?c=d",
		"request.url_path":                         "/a/b",
		"request['query']":                         "c=d",
		"request.size":                             "4",
		"request.headers['x-a']":                   "1,2",
		"request.headers[':method']":               "POST",
		"request.headers['x-b'] != 'a'":            failed,
		"'x-b' in request.headers":                 "false",
		"has(request.referer)":                     "false",
		"request.time.getDayOfYear()":              "1",
		"request.duration":                         "1s",
		"request.path.matches('^/a/.')":            "true",
		"request.method.lowerAscii()":              "post",
		"response.code >= 500":                     "true",
		"response.flags":                           "258",
		"response.grpc_status":                     "14",
		"source.address":                           "10.0.0.1:7",
		"destination.port":                         failed,
		"connection.mtls":                          "false",
		"connection.tls_version":                   failed,
		"upstream.port":                            failed,
		"xds.node.id + xds.route_name":             "shelf-0books",
		"xds.cluster_name":                         failed,
		"filter_state['k']":                        "state",
		"type(source.port) == int":                 "true",
		"metadata.filter_metadata.ns.k":            "3",
		"connection.requested_server_name":         "site.test",
		"connection.uri_san_peer_certificate":      failed,
		"size(xds.route_metadata.filter_metadata)": "0",
	} {
		r := config.NewReport()
		p := env.Parse(text, r)
		got, ok := p.Text(info)
		if !ok {
			got = failed
		}
		if got != want || p.Holds(info) != (want == "true") || r.Err() != nil {
			t.Errorf("%s is %q, want %q (%v)", text, got, want, r.Err())
		}
	}
	if env.Parse("request.path == '' || request.url_path == ''", config.NewReport()).Holds(&stream.Info{Peer: new(stream.Peer)}) {
		t.Error("a connection has a path")
	}
}

func TestRefusals(t *testing.T) {
	for text, lack := range map[string]bool{
		"1 +": false, "": false, "[1].all(x, x > 0)": false, "request.path.matches('(')": false,
		"connection.id == 1": true, "xds['listener_direction'] == 1": true, "other.a": true, "request.path.other()": true,
	} {
		r := config.NewReport()
		if p := env.Parse(text, r); p.Holds(nil) || r.Err() == nil || errors.Is(r.Err(), errors.ErrUnsupported) != lack {
			t.Errorf("%q: %v", text, r.Err())
		}
	}
}

func TestSyntaxTree(t *testing.T) {
	yes := &celpb.Expr{ExprKind: &celpb.Expr_ConstExpr{ConstExpr: &celpb.Constant{ConstantKind: &celpb.Constant_BoolValue{BoolValue: true}}}}
	broken := &celpb.Expr{ExprKind: &celpb.Expr_CallExpr{CallExpr: &celpb.Expr_Call{Function: "_==_"}}}
	for syntax, want := range map[*celpb.Expr]bool{yes: true, {}: false, broken: false} {
		r, m := config.NewReport(expr.Fields), &xdstypev3.CelExpression{CelExprParsed: &celpb.ParsedExpr{Expr: syntax}}
		r.Check(m)
		if got := env.Inputs(true).Expression(m, r)(new(stream.Info)); got != want || (r.Err() == nil) != want {
			t.Errorf("%v: %t, %v", syntax, got, r.Err())
		}
	}
}
