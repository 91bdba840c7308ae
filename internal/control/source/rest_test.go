package source_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"

	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/xds"
)

const polled = "api_config_source: {api_type: REST, cluster_names: [%s], refresh_delay: 10s}"

// restServer answers the polls of a set, and can be swapped.
type restServer struct {
	mu      sync.Mutex
	handler http.HandlerFunc
}

func (s *restServer) use(h http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler = h
}

func (s *restServer) options() source.Options {
	return source.Options{
		Clusters: []*clusterv3.Cluster{{Name: "cp"}, {Name: "dead"}},
		RoundTrip: func(cluster string, req *http.Request) (*http.Response, error) {
			if cluster == "dead" {
				return nil, errors.New("refused")
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			w := httptest.NewRecorder()
			s.handler(w, req)
			return w.Result(), nil
		},
	}
}

func TestRESTFollowsGoControlPlane(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		snapshots := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
		set := func(names ...string) {
			var list []types.Resource
			for _, name := range names {
				list = append(list, &clusterv3.Cluster{Name: name})
			}
			snapshot, err := cache.NewSnapshot(fmt.Sprint(names), map[string][]types.Resource{cds: list})
			check(t, errors.Join(err, snapshots.SetSnapshot(t.Context(), "node", snapshot)))
		}
		set("a", "b", "c")
		gateway, codes := server.HTTPGateway{Server: server.NewServer(t.Context(), snapshots, nil)}, map[int]int{}
		rest := &restServer{handler: func(w http.ResponseWriter, req *http.Request) {
			body, code, _ := gateway.ServeHTTP(req) // the status says it
			codes[code]++
			w.WriteHeader(code)
			_, _ = w.Write(body)
		}}
		s := newSet(t, rest.options(), "")
		client, _ := open(t, s, polled, "dead, cp")
		s.Start()
		f := follow(t, client, "a")
		pass(time.Second)
		check(t, f.holds(t, "a"))

		f.Subscribe("b")
		check(t, f.holds(t, "a b")) // at once, and although the version is the same
		pass(time.Minute)
		rest.mu.Lock()
		equal(t, "whole answers, and whether there were 3 to 6 others", fmt.Sprint(codes[200], codes[304] >= 3 && codes[304] <= 6), "2 true")
		rest.mu.Unlock()
		equal(t, "a 304 counts as an answer", time.Since(client.Status().LastResponse) <= 20*time.Second, true)

		set("b", "c")
		pass(20 * time.Second)
		check(t, f.holds(t, "b"))
	})
}

func TestRESTLosesNothingToABadAnswer(t *testing.T) {
	const good = `{"@type": "` + cds + `", "name": "a"}`
	for name, c := range map[string]struct {
		status           int
		body, held, says string
	}{
		"an error":     {500, "", "a", "status 500"},
		"no body":      {200, "", "a", "not a JSON object"},
		"a login page": {200, "<html>", "a", "not a JSON object"},
		"cut short":    {200, `{"resources": [` + good, "a", "POST /v3/discovery:clusters"},
		"one bad resource": {200, `{"resources": [{"@type": "` + cds + `", "name": "a", "type": "WRONG"}, {"@type": "` + cds + `", "name": "b"}]}`,
			"a b", "WRONG"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				rest := &restServer{handler: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"resources": [`+good+`]}`) }}
				s := newSet(t, rest.options(), "")
				client, _ := open(t, s, polled, "cp")
				s.Start()
				f := follow(t, client)
				check(t, f.holds(t, "a"))
				rest.use(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(c.status); fmt.Fprint(w, c.body) })
				pass(20 * time.Second)
				err := f.holds(t, c.held)
				mentions(t, err, c.says)
				equal(t, "is a failure of the connection", errors.Is(err, xds.ErrStream), c.status != 200)
			})
		})
	}
}

func TestRESTAnswerPastTheLimit(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		rest := &restServer{handler: func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"resources": [{"@type": "`+cds+`", "name": "a"}]}`)
		}}
		s := newSet(t, rest.options(), "")
		client, _ := open(t, s, polled, "cp")
		s.Start()
		events := make(chan string, 8)
		_, err := xds.WatchRaw(client, cds, xds.WatchOptions[[]byte]{Wildcard: true, OnError: func(err error) {
			if errors.Is(err, xds.ErrTooLarge) {
				events <- "too large"
			}
		}}, func(u xds.Update[[]byte]) error {
			events <- fmt.Sprint(len(u.Changed), " changed")
			return nil
		})
		check(t, err)
		equal(t, "at first", <-events, "1 changed")
		rest.use(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 32<<20+1)) })
		equal(t, "then", <-events, "too large")
		rest.use(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotModified) })
		equal(t, "once the server has gone back", <-events, "1 changed")
	})
}
