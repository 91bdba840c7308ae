package proxy_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/extension"
)

// tagged answers with the names and values of the request's tags, in the body and as headers.
func tagged(w http.ResponseWriter, r *http.Request) {
	for name, values := range r.Header {
		if strings.HasPrefix(name, "Tag-") {
			w.Header()[name] = values
		}
	}
	fmt.Fprint(w, r.RequestURI, tags(r.Header))
}

func tags(h http.Header) (found []string) {
	for name, values := range h {
		if strings.HasPrefix(name, "Tag-") {
			found = append(found, name+": "+strings.Join(values, "+"))
		}
	}
	slices.Sort(found)
	return found
}

func TestNoRequestSeesWhatAnotherHasLeft(t *testing.T) {
	t.Run("HTTP/1 host", func(t *testing.T) { testNothingIsLeft(t, "") })
	t.Run("HTTP/2 host", func(t *testing.T) { testNothingIsLeft(t, useHTTP2) })
}

func testNothingIsLeft(t *testing.T, clusterFields string) {
	f := setup{clusters: []string{cluster("web", clusterFields, backend(t, tagged))}}.start(t)
	var clients sync.WaitGroup
	for client := range 6 {
		w := f.dial()
		clients.Go(func() {
			for i := range 60 {
				var sent []string
				for n := range i * 7 % 34 {
					sent = append(sent, fmt.Sprintf("Tag-%d-%d-%02d: %d", client, i, n, n))
				}
				path := fmt.Sprintf("/%d/%d", client, i)
				got := w.send(request("GET", path, sent...)).answer()
				equal(t, "what the host saw", got.body, fmt.Sprint(path, sent))
				equal(t, "what the client saw", tags(got.Header), sent)
			}
		})
	}
	clients.Wait()
}

func TestWhatAFilterMayKeepIsNeverReused(t *testing.T) {
	type kept struct {
		request  *http.Request
		response *http.Response
	}
	const requests = 50
	all := make(chan kept, requests)
	f := setup{filters: textFilters("keeper"), clusters: web(backend(t, tagged)), options: byText(func(string) filter.Hooks {
		return filter.Hooks{Response: func(x *filter.Exchange, resp *http.Response) { all <- kept{x.Request, resp} }}
	})}.start(t)
	w := f.dial()
	for i := range requests {
		w.send(request("GET", "/"+strconv.Itoa(i), "Tag-A: "+strconv.Itoa(i))).answer()
	}
	f.Close()
	for i := range requests {
		k, n := <-all, strconv.Itoa(i)
		equal(t, "kept", []string{k.request.URL.Path, k.request.Header.Get("Tag-A"), k.response.Header.Get("Tag-A")}, []string{"/" + n, n, n})
	}
}

func TestWhatALogOrOnAttemptMayKeepIsNeverReused(t *testing.T) {
	const requests = 50
	headers := make(chan http.Header, requests)
	sink := filter.Definition{
		TypeURLs: []string{textType}, Fields: textFields,
		LogSink: func(ctx *filter.TelemetryContext, typed *anypb.Any) func(*stream.Info) {
			ctx.Report.Unpack(typed, new(wrapperspb.StringValue))
			return func(info *stream.Info) { headers <- info.Request.Header }
		},
	}
	logFilter := filter.Definition{
		TypeURLs: []string{textType}, Fields: textFields,
		LogFilter: func(ctx *filter.TelemetryContext, typed *anypb.Any) func(*stream.Info) bool {
			ctx.Report.Unpack(typed, new(wrapperspb.StringValue))
			return func(info *stream.Info) bool {
				headers <- info.Request.Header
				return false
			}
		},
	}
	for name, s := range map[string]setup{
		"log filter": {
			manager: `access_log: [{name: out, typed_config: {"@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog}, ` +
				`filter: {extension_filter: {name: keeper, typed_config: {"@type": ` + textType + `, value: keeper}}}}]`,
			options: proxy.Options{Filters: []filter.Definition{logFilter}},
		},
		"sink": {
			manager: `access_log: [{name: keeper, typed_config: {"@type": ` + textType + `, value: keeper}}]`,
			options: proxy.Options{Filters: []filter.Definition{sink}},
		},
		"OnAttempt": {onAttempt: func(a upstream.Attempt) { headers <- a.Request.Header }},
	} {
		t.Run(name, func(t *testing.T) {
			s.clusters = web(backend(t, tagged))
			f := s.start(t)
			w := f.dial()
			for i := range requests {
				w.send(request("GET", "/", "Tag-A: "+strconv.Itoa(i))).answer()
			}
			f.Close()
			for i := range requests {
				equal(t, "kept", receive(t, headers).Get("Tag-A"), strconv.Itoa(i))
			}
		})
	}
}

// keepingPolicy keeps the headers of each request for which it picks.
type keepingPolicy chan http.Header

func (k keepingPolicy) NewPicker(extension.Offer) extension.Picker { return k }

func (k keepingPolicy) Pick(r extension.Request) int {
	k <- r.HTTP.Header
	return 0
}

func TestWhatAPolicyMayKeepIsNeverReused(t *testing.T) {
	const requests = 50
	const random = "type.googleapis.com/envoy.extensions.load_balancing_policies.random.v3.Random"
	headers := make(keepingPolicy, requests)
	f := setup{
		clusters: []string{cluster("web", "lb_policy: RANDOM", backend(t, tagged))},
		policies: map[string]upstream.Policy{random: {Build: func(extension.Context, config.Report) extension.Balancing {
			return extension.Balancing{Algorithm: headers}
		}}},
	}.start(t)
	w := f.dial()
	for i := range requests {
		w.send(request("GET", "/", "Tag-A: "+strconv.Itoa(i))).answer()
	}
	f.Close()
	for i := range requests {
		equal(t, "kept", receive[http.Header](t, headers).Get("Tag-A"), strconv.Itoa(i))
	}
}

func TestNoRequestSeesTheMetadataOfAnother(t *testing.T) {
	shared := &structpb.Struct{Fields: map[string]*structpb.Value{"k": structpb.NewBoolValue(true)}}
	options := byText(func(string) filter.Hooks {
		return filter.Hooks{Request: func(x *filter.Exchange) *filter.Reply {
			path, seen := x.Request.URL.Path, 0
			for n := range len(x.Request.URL.RawQuery) {
				x.SetMetadata(strconv.Itoa(n%3), fmt.Sprint(path, n), structpb.NewBoolValue(true))
				x.SetFilterState(fmt.Sprint(path, n), stream.Text(""))
			}
			for _, namespace := range x.Metadata {
				seen += len(namespace.GetFields())
			}
			x.Request.Header.Set("Tag-Seen", fmt.Sprint(len(x.Metadata), seen, len(x.State)))
			x.Metadata["shared"] = shared
			return nil
		}}
	})
	options.Filters[0].KeepsNothing = true
	f := setup{filters: textFilters("notes"), clusters: web(backend(t, tagged)), options: options}.start(t)
	w := f.dial()
	for i := range 60 {
		n := 1 + i*7%30
		got := w.send(request("GET", fmt.Sprintf("/%d/?%s", i, strings.Repeat("x", n)))).answer()
		equal(t, "namespaces, keys and entries", got.Header.Get("Tag-Seen"), fmt.Sprint(min(n, 3), n, n))
	}
	equal(t, "keys in the filter's own namespace", len(shared.GetFields()), 1)
}
