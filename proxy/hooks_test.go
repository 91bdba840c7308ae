package proxy_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/server"
)

var textFields = &config.Fields{Rules: []config.Rule{{Message: "google.protobuf.StringValue", Works: "value"}}}

// byText defines a filter whose configuration, in the list or on a route, is a text that chooses its hooks.
func byText(choose func(text string) filter.Hooks) proxy.Options {
	build := func(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
		var text wrapperspb.StringValue
		r.Unpack(typed, &text)
		if text.GetValue() == "lack" {
			r.Unsupported("value", "a lack")
		}
		return &filter.Filter{Hooks: choose(text.GetValue())}
	}
	return proxy.Options{Filters: []filter.Definition{{
		TypeURLs: []string{textType}, Fields: textFields,
		Build: func(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
			f := build(ctx.Report, typed, filter.Level{})
			f.PerRoute = build
			return f
		},
	}}}
}

// textFilters lists filters that are named as they are configured.
func textFilters(names ...string) string {
	var filters []string
	for _, name := range names {
		filters = append(filters, "{name: "+name+", typed_config: "+text(name)+"}")
	}
	return list(filters...)
}

// hooked starts s with one filter.
func (s setup) hooked(t testing.TB, hooks filter.Hooks) *front {
	s.options, s.filters = byText(func(string) filter.Hooks { return hooks }), textFilters("f")
	return s.start(t)
}

func onRequest(hook func(*filter.Exchange) *filter.Reply) filter.Hooks {
	return filter.Hooks{Request: hook}
}

// tracer notes each hook that runs, and sends the notes at the end of the filter "a".
func tracer(traces chan<- string) proxy.Options {
	notes := new(filter.Slot[string])
	return byText(func(name string) filter.Hooks {
		note := func(x *filter.Exchange, what string) { notes.Set(x, notes.Get(x)+" "+what+name) }
		return filter.Hooks{
			Request: func(x *filter.Exchange) *filter.Reply {
				note(x, ">")
				switch x.Request.Header.Get(name) {
				case "deny":
					return &filter.Reply{Status: http.StatusForbidden, Body: "100% no", Details: "denied", Flag: stream.Unauthorized}
				case "panic":
					panic("in a hook")
				case "move":
					x.SetMetadata("test", "moved", structpb.NewBoolValue(true))
					x.Reroute()
				case "close":
					x.SetPath("/closed")
					x.Reroute()
				}
				return nil
			},
			Response: func(x *filter.Exchange, resp *http.Response) {
				note(x, "<")
				if x.Request.Header.Get(name) == "late panic" {
					panic("in a hook")
				}
				resp.Header.Add("X-Seen", name+resp.Header.Get("X-Route"))
			},
			End: func(x *filter.Exchange) {
				note(x, ".")
				if name == "a" {
					traces <- fmt.Sprint(x.Status, " ", x.Details, x.Flags, notes.Get(x))
				}
			},
		}
	})
}

func TestOrderOfHooks(t *testing.T) {
	traces := make(chan string, 1)
	f := setup{
		options: tracer(traces), filters: textFilters("a", "b", "c", "skipped"), skip: []string{"skipped"}, clusters: web(named(t, "web")),
		host: "response_headers_to_add: [{header: {key: x-route, value: '!'}}], typed_per_filter_config: {skipped: " + text("s") + "}",
		routes: list(
			`{match: {prefix: /, dynamic_metadata: [{filter: test, path: [{key: moved}], value: {bool_match: true}}]}, direct_response: {status: 201},
				typed_per_filter_config: {a: `+text("x")+`, c: `+text("d")+`}}`,
			`{match: {prefix: /off}, route: {cluster: web}, typed_per_filter_config: {b: {`+filterConfig+`, disabled: true}}}`, toWeb),
	}.start(t)
	for _, c := range []struct{ path, header, answer, seen, trace string }{
		{"/", "", "200 web", "c! b! a!", "200 via_upstream[] >a >b >c <c <b <a .c .b .a"},
		{"/off", "", "200 web", "c! a!", "200 via_upstream[] >a >c <c <a .c .a"},
		{"/", "b: deny", "403 100% no", "c! b! a!", "403 denied[UAEX] >a >b <c <b <a .c .b .a"},
		{"/", "b: panic", "500", "c! b! a!", "500 filter_panicked[] >a >b <c <b <a .c .b .a"},
		{"/", "b: late panic", "500", "", "500 filter_panicked[] >a >b >c <c <b .c .b .a"},
		{"/", "b: move", "201", "d! b! a!", "201 direct_response[] >a >b >d <d <b <a .d .b .a"},
	} {
		got := f.get(c.path, strings.Split(c.header, ";")[:min(len(c.header), 1)]...)
		equal(t, c.header, []string{got.String(), strings.Join(got.Header["X-Seen"], " "), receive(t, traces)}, []string{c.answer, c.seen, c.trace})
	}

	got := f.get("/", "a: deny", "Content-Type: application/grpc")
	equal(t, "for gRPC", []string{got.String(), got.Header.Get("Grpc-Status"), got.Header.Get("Grpc-Message")},
		[]string{"200", fmt.Sprint(uint32(codes.PermissionDenied)), "100%25 no"})
}

func TestFilterSeesItsRouteAndSteersThePick(t *testing.T) {
	addr, requests := recorder(t)
	seen := make(chan string, 1)
	f := setup{
		clusters: []string{clusterOf("web", "lb_subset_config: {subset_selectors: [{keys: [v]}]}", "{lb_endpoints: ["+list(
			endpoint(refusing(t), "metadata: {filter_metadata: {envoy.lb: {v: one}}}"), endpoint(addr, "metadata: {filter_metadata: {envoy.lb: {v: two}}}"))+"]}")},
		routes: "{name: r, metadata: {filter_metadata: {m: {k: v}}}, match: {prefix: /}, route: {cluster: web, metadata_match: {filter_metadata: {envoy.lb: {v: one}}}}}",
	}.hooked(t, filter.Hooks{
		Request: func(x *filter.Exchange) *filter.Reply {
			x.SetMetadata("envoy.lb", "v", structpb.NewStringValue("two"))
			x.Request.URL.Path += "/more"
			return nil
		},
		Response: func(x *filter.Exchange, _ *http.Response) {
			seen <- fmt.Sprintln(x.Route.Name, x.Route.VirtualHost, x.Route.Metadata.GetFilterMetadata()["m"].AsMap(), x.Cluster.Name(), x.Host.Addr(), x.Client.Addr())
		},
	})
	equal(t, "answer", f.get("/a?b").String(), "200")
	equal(t, "seen", receive(t, seen), "r all map[k:v] web "+addr+" 127.0.0.1\n")
	equal(t, "target", receive(t, requests).Target, "/a/more?b")
}

func TestBufferedBodyStillGoesUpstream(t *testing.T) {
	bothVersions(t, func(t *testing.T, major int, fields string) {
		addr, requests := recorder(t)
		f := setup{clusters: []string{cluster("web", fields, addr)}}.hooked(t, onRequest(func(x *filter.Exchange) *filter.Reply {
			for _, limit := range []int64{2, 5000} {
				body, whole, err := x.BufferBody(limit)
				x.Request.Header.Add("X-Buffered", fmt.Sprint(len(body), whole, err))
			}
			return nil
		}))
		for size, want := range map[int]string{0: "0 true <nil>", 5000: "5000 true <nil>", 5001: "5000 false <nil>", 3 << 20: "5000 false <nil>"} {
			body := strings.Repeat("0123456789", size/10+1)[:size]
			for _, from := range []io.Reader{strings.NewReader(body), iotest.HalfReader(strings.NewReader(body))} {
				resp, err := f.client(major).Post(f.url("/"), "", from)
				equal(t, "answer", whole(t, resp, err).String(), "200")
				got := receive(t, requests)
				equal(t, "buffered", got.Header["X-Buffered"][1], want)
				equal(t, "intact", got.Body == body, true)
			}
		}
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestBodyOfAFilterCostsOnlyItsRequest(t *testing.T) {
	addr, _ := recorder(t)
	panics := io.NopCloser(readerFunc(func([]byte) (int, error) { panic("in a body") }))
	f := setup{clusters: web(addr)}.hooked(t, filter.Hooks{
		Request: func(x *filter.Exchange) *filter.Reply {
			switch x.Request.URL.Path {
			case "/reply":
				x.Request.Body, x.Request.ContentLength = io.NopCloser(iotest.ErrReader(&filter.Reply{Status: http.StatusRequestEntityTooLarge})), -1
			case "/panic":
				x.Request.Body, x.Request.ContentLength = panics, -1
			}
			return nil
		},
		Response: func(x *filter.Exchange, resp *http.Response) {
			if x.Request.URL.Path == "/response" {
				resp.Body, resp.ContentLength = panics, -1
				resp.Header.Del("Content-Length")
			}
		},
	})
	equal(t, "reply", f.get("/reply").String(), "413")
	equal(t, "panic", f.get("/panic").String(), "500")
	resp, err := f.client(1).Get(f.url("/response"))
	if err == nil {
		_, err = io.ReadAll(resp.Body)
		resp.Body.Close()
	}
	if err == nil {
		t.Error("a response whose body panicked looks complete")
	}
	equal(t, "afterwards", f.get("/").String(), "200")
}

func TestHookThatWaitsEndsWithItsRequest(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		f := setup{manager: "stream_idle_timeout: 2s"}.hooked(t, onRequest(func(x *filter.Exchange) *filter.Reply {
			if _, _, err := x.BufferBody(100); err == nil {
				x.Sleep(time.Hour)
			}
			return &filter.Reply{Status: http.StatusTeapot}
		}))
		start := time.Now()
		equal(t, "asleep", f.get("/").String(), "504 stream timeout")
		equal(t, "reading", f.get("/", "Content-Length: 5").String(), "408 stream timeout")
		equal(t, "time", time.Since(start).Round(time.Second), 4*time.Second)
	})
}

func TestHookThatIgnoresItsContextCostsOnlyItsRequest(t *testing.T) {
	inMemory(t, func(t testing.TB) {
		release := make(chan struct{})
		defer close(release)
		f := setup{manager: "stream_idle_timeout: 2s"}.hooked(t, onRequest(func(x *filter.Exchange) *filter.Reply {
			if x.RoutedPath() == "/stuck" {
				<-release
			}
			return &filter.Reply{Status: http.StatusOK, Body: "answered"}
		}))
		start := time.Now()
		stuck := f.dial().send(request("GET", "/stuck"))
		equal(t, "another request", f.get("/").String(), "200 answered")
		sent, _ := io.ReadAll(stuck) // a reset is as good as a close
		equal(t, "the stuck request", string(sent), "")
		equal(t, "time", time.Since(start).Round(time.Second), 3*time.Second)
	})
}

func TestFilterReadsTheFieldsOfLevels(t *testing.T) {
	fields := &config.Fields{Include: []*config.Fields{textFields}, Rules: []config.Rule{
		{Message: "envoy.config.route.v3.VirtualHost", Works: "cors"}, {Message: "envoy.config.route.v3.RouteAction", Works: "cors"},
		{Message: "envoy.config.route.v3.CorsPolicy", Works: "max_age"},
	}}
	var below func(seen string) *filter.Filter
	below = func(seen string) *filter.Filter {
		return &filter.Filter{
			Hooks: onRequest(func(*filter.Exchange) *filter.Reply { return &filter.Reply{Status: http.StatusOK, Body: seen} }), ReadsLevels: true,
			PerRoute: func(_ config.Report, typed *anypb.Any, level filter.Level) *filter.Filter {
				return below(seen + fmt.Sprintf(" %d:%t:%s", level.Kind, typed != nil, level.Cors.GetMaxAge()))
			},
		}
	}
	const wrapperType = "type.googleapis.com/google.protobuf.Any"
	s := setup{
		options: proxy.Options{Filters: []filter.Definition{
			{TypeURLs: []string{textType}, Fields: fields, Build: func(*filter.Context, *anypb.Any) *filter.Filter { return below("own") }},
			{TypeURLs: []string{wrapperType}, Build: func(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
				inner := new(anypb.Any)
				ctx.Report.Fail("", typed.UnmarshalTo(inner))
				return ctx.Nested(ctx.Report.At("value"), ctx.Name, inner)
			}},
		}},
		filters: `{name: f, typed_config: {"@type": ` + wrapperType + ", value: " + text("inner") + "}}",
		table:   "typed_per_filter_config: {f: " + text("table") + "}", host: "cors: {max_age: h}",
		routes: list("{match: {prefix: /r}, route: {cluster: web, cors: {max_age: r}}, typed_per_filter_config: {f: "+text("route")+"}}", toWeb),
	}
	f := s.start(t)
	equal(t, "host", f.get("/").String(), "200 own 0:true: 1:false:h")
	equal(t, "route", f.get("/r").String(), "200 own 0:true: 1:false:h 2:true:r")

	s.host = "cors: {allow_methods: GET}"
	if _, err := server.Validate(s.bootstrap(t), s.serverOptions()); err == nil || !strings.Contains(err.Error(), "cors.allow_methods") {
		t.Errorf("a field that the filter does not list gives %v", err)
	}
}
