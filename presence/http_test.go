package presence_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
)

type listing struct {
	Nodes []presence.Node
	Error string
}

func request(tracker *presence.Tracker, method, query, accept string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, "/presence"+query, nil), httptest.NewRecorder()
	r.Header.Set("Accept", accept)
	tracker.Handler().ServeHTTP(w, r)
	return w
}

func TestJSON(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t)}
		tracker := track(t, store, presence.Options{})
		settle()
		if got := request(tracker, "GET", "", "*/*").Body.String(); got != "{\"nodes\":[]}\n" {
			t.Errorf("with no nodes: %q", got)
		}
		connect(t, tracker, newNode("dp", "Dataplane", ""))
		connect(t, tracker, newNode("east", "Zone", ""))()
		settle()
		if got, want := request(tracker, "GET", "", "").Body.String(), `{"nodes":[{"id":"dp","kind":"Dataplane","status":"online","subscriptions":[{`; !strings.HasPrefix(got, want) {
			t.Errorf("got %s\nwant %s...", got, want)
		}
		list := func(query string) (l listing) {
			must(t, json.Unmarshal(request(tracker, "GET", query, "").Body.Bytes(), &l))
			return l
		}
		for query, want := range map[string]statuses{
			"":                         {"dp": online, "east": offline},
			"?id=dp":                   {"dp": online},
			"?tenant=a":                {},
			"?zone=a":                  {},
			"?id=dp&tenant=&zone=":     {"dp": online},
			"?kind=Zone":               {"east": offline},
			"?status=offline":          {"east": offline},
			"?kind=Zone&status=online": {},
		} {
			if diff := cmp.Diff(want, statusesOf(list(query).Nodes)); diff != "" {
				t.Errorf("%s:\n%s", query, diff)
			}
		}
		for _, query := range []string{"?status=up", "?format=xml"} {
			if code := request(tracker, "GET", query, "").Code; code != http.StatusBadRequest {
				t.Errorf("%s: status %d", query, code)
			}
		}
		if code := request(tracker, "POST", "", "").Code; code != http.StatusMethodNotAllowed {
			t.Errorf("POST: status %d", code)
		}

		store.refuse.Store(true)
		connect(t, tracker, newNode("new", "", ""))
		settle()
		if l := list("?status=unknown"); len(l.Nodes) != 3 || !strings.Contains(l.Error, errDown.Error()) {
			t.Errorf("with the store down: %+v", l)
		}
	})
}

func TestPage(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		tracker := track(t, openBolt(t), presence.Options{
			Instance: "<b>",
			Identify: func(_ context.Context, n *corev3.Node) (tenant, id string) { return n.GetCluster(), n.GetId() },
			Payload:  func(_ context.Context, n *corev3.Node) []byte { return []byte(n.GetCluster() + "\xff") },
		})
		_, _, err := subscribe(t.Context(), newControlPlane(tracker.Callbacks(nil)).inMemory(t, nil), newNode("<b>", "<b>", "<b>"))
		must(t, err)
		export(t, track(t, openBolt(t), presence.Options{}), tracker, presence.Zone{Name: "z<b>"})
		for i := range 1004 {
			connect(t, tracker, newNode(fmt.Sprint("dp", i), "", ""))()
		}
		settle()
		for query, wants := range map[string][]string{
			"":            {"2 online", "1004 offline", "6 more", "&lt;b&gt;"},
			"?id=%3Cb%3E": {"id=%3cb%3e&amp;tenant=%3cb%3e", "SotW stream on &lt;b&gt;", `&#34;&lt;b&gt;\xff&#34;`, "envoy.config.cluster.v3.Cluster"},
		} {
			w := request(tracker, "GET", query, "text/html,*/*")
			page := w.Body.String()
			for _, want := range append(wants, "</html>") {
				if !strings.Contains(page, want) {
					t.Errorf("%q: the page lacks %q", query, want)
				}
			}
			if strings.Contains(page, "<b>") || !strings.HasPrefix(w.Header().Get("Content-Type"), "text/html") {
				t.Errorf("%q: a name became markup, or the headers are wrong: %v", query, w.Header())
			}
		}
	})
}
