package proxytest

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Same fails the test, and lets it go on, if two values differ.
func Same[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Headers returns the values of some of the response's headers, with "|" between headers and "," between repeats.
func (a Answer) Headers(names ...string) string { return values(a.Header, names) }

func values(h http.Header, names []string) string {
	var all []string
	for _, name := range names {
		all = append(all, strings.Join(h.Values(name), ","))
	}
	return strings.Join(all, "|")
}

// Echo returns a backend that answers with the request's target, these of its headers, and its body, with spaces between.
func Echo(names ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			fmt.Fprint(w, r.RequestURI, " ", values(r.Header, names), " ", string(body))
		}
	}
}

// PerRoute returns the field typed_per_filter_config with one entry. The type is what follows [Extensions].
func PerRoute(name, typeName, fields string) string {
	return fmt.Sprintf("typed_per_filter_config: {%s: %s}", name, Typed(typeName, fields))
}

// Route returns a route to the cluster "web", with more fields.
func Route(prefix, fields string) string {
	return "{" + List("match: {prefix: "+prefix+"}, route: {cluster: web}", fields) + "}"
}
