// Package proxytest runs a proxy with some filters, on real sockets, for the tests of those filters.
package proxytest

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/server"
)

// Extensions is how the type URLs of Envoy's extensions begin.
const Extensions = "type.googleapis.com/envoy.extensions."

const patience = 30 * time.Second

// Setup describes a server with one listener. Its strings are YAML in flow style, without the outer brackets, and any may
// be empty. Statistics have the prefix "test".
type Setup struct {
	Definitions []filter.Definition

	Listener string // fields of the listener
	Chain    string // fields of its filter chain
	Network  string // network filters before the connection manager
	Manager  string // fields of the connection manager
	Filters  string // HTTP filters before the router
	Table    string // fields of the route table
	Host     string // fields of its one virtual host
	Routes   string // by default, everything goes to the cluster "web"
	Extra    string // fields of the bootstrap

	// Web is the one host of the cluster "web". By default it answers 200 with the body "web".
	Web      http.HandlerFunc
	Clusters []string // further ones, from [Cluster]
}

// Filter returns an entry of a list of filters. The type is what follows [Extensions].
func Filter(name, typeName, fields string) string {
	return fmt.Sprintf("{name: %s, typed_config: %s}", name, Typed(typeName, fields))
}

// Typed returns a typed configuration. The type is what follows [Extensions].
func Typed(typeName, fields string) string {
	return "{" + List(`"@type": `+Extensions+typeName, fields) + "}"
}

// List joins the items that are not empty.
func List(items ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(items), func(item string) bool { return item == "" }), ", ")
}

// Cluster returns a static cluster.
func Cluster(name, fields string, addrs ...string) string {
	var endpoints []string
	for _, addr := range addrs {
		a := netip.MustParseAddrPort(addr)
		endpoints = append(endpoints, fmt.Sprintf("{endpoint: {address: {socket_address: {address: %q, port_value: %d}}}}", a.Addr(), a.Port()))
	}
	return "{" + List("name: "+name, fields, "load_assignment: {cluster_name: "+name+", endpoints: [{lb_endpoints: ["+List(endpoints...)+"]}]}") + "}"
}

// Backend serves HTTP/1.1 and unencrypted HTTP/2 until the test ends, and returns its address.
func Backend(t testing.TB, handler http.HandlerFunc) string {
	s := httptest.NewUnstartedServer(handler)
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

func (s Setup) bootstrap(web string) []byte {
	host := List(`name: all, domains: ["*"]`, s.Host, "routes: ["+cmp.Or(s.Routes, "{match: {prefix: /}, route: {cluster: web}}")+"]")
	manager := Filter("manager", "filters.network.http_connection_manager.v3.HttpConnectionManager", List("stat_prefix: test", s.Manager,
		"http_filters: ["+List(s.Filters, Filter("router", "filters.http.router.v3.Router", ""))+"]",
		"route_config: {"+List(s.Table, "virtual_hosts: [{"+host+"}]")+"}"))
	listener := List("name: front, address: {socket_address: {address: 127.0.0.1, port_value: 0}}", s.Listener,
		"filter_chains: [{"+List(s.Chain, "filters: ["+List(s.Network, manager)+"]")+"}]")
	clusters := List(Cluster("web", "", web), List(s.Clusters...))
	return []byte("{" + List(s.Extra, "static_resources: {clusters: ["+clusters+"], listeners: [{"+listener+"}]}") + "}")
}

// Proxy is a running server.
type Proxy struct {
	*server.Server
	// Addr is the listener's.
	Addr string
	// Client speaks HTTP/1.1. It follows no redirect, and asks for no compression.
	Client *http.Client

	t testing.TB
}

type socket struct{ net.Listener }

func (socket) Listen() error { return nil }

// Start runs the server until the test ends.
func (s Setup) Start(t testing.TB) *Proxy {
	t.Helper()
	p, err := s.Try(t)
	must(t, err)
	return p
}

// Try is [Setup.Start] for a configuration that may be refused.
func (s Setup) Try(t testing.TB) (*Proxy, error) {
	t.Helper()
	if s.Web == nil {
		s.Web = func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "web") }
	}
	boot := new(server.Bootstrap)
	if err := boot.Merge("test.yaml", s.bootstrap(Backend(t, s.Web))); err != nil {
		return nil, err
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	srv, err := server.New(boot, server.Options{
		Filters: proxy.Filters(proxy.Options{Filters: s.Definitions}), Logger: slog.New(slog.DiscardHandler),
		Bind: func(string, string) (lds.Socket, error) { return socket{l}, nil },
	})
	if err != nil {
		return nil, err
	}
	t.Cleanup(srv.Close)
	if err := srv.Start(t.Context()); err != nil {
		return nil, err
	}
	client := &http.Client{
		Transport: &http.Transport{DisableCompression: true}, Timeout: patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	t.Cleanup(client.CloseIdleConnections)
	return &Proxy{Server: srv, Addr: l.Addr().String(), Client: client, t: t}, nil
}

// Answer is a response with all of its body.
type Answer struct {
	*http.Response
	Text string
}

// String returns the status and the body, as in "200 web".
func (a Answer) String() string { return strings.TrimSpace(fmt.Sprint(a.StatusCode, " ", a.Text)) }

// Get is [Proxy.Do] for a GET.
func (p *Proxy) Get(target string, headers ...string) Answer {
	p.t.Helper()
	return p.Do(http.MethodGet, target, nil, headers...)
}

// Do sends a request. Its headers are written as "Name: value", and the body may be nil.
func (p *Proxy) Do(method, target string, body io.Reader, headers ...string) Answer {
	p.t.Helper()
	req, err := http.NewRequestWithContext(p.t.Context(), method, "http://"+p.Addr+target, body)
	must(p.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		req.Header.Add(name, strings.TrimSpace(value))
	}
	req.Host = cmp.Or(req.Header.Get("Host"), "site.test")
	resp, err := p.Client.Do(req)
	must(p.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(p.t, err)
	return Answer{resp, string(text)}
}

// Admin returns one of the admin pages.
func (p *Proxy) Admin(method, target string) string {
	w := httptest.NewRecorder()
	p.AdminHandler().ServeHTTP(w, httptest.NewRequestWithContext(p.t.Context(), method, target, nil))
	return w.Body.String()
}

// Counts waits until a statistic has a value.
func (p *Proxy) Counts(name string, want int) {
	p.t.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		page := p.Admin(http.MethodGet, "/stats?filter="+name)
		if strings.Contains(page, fmt.Sprintf("%s: %d\n", name, want)) {
			return
		}
		if time.Now().After(end) {
			p.t.Fatalf("want %s: %d, got %s", name, want, page)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
