package basicauth_test

import (
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/basicauth"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

const refused = "401 User authentication failed. "

func entry(name, password string) string {
	sum := sha1.Sum([]byte(password))
	return name + ":{SHA}" + base64.StdEncoding.EncodeToString(sum[:])
}

func basic(credentials string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func setup(users, fields string) proxytest.Setup {
	return proxytest.Setup{
		Definitions: []filter.Definition{basicauth.Definition()},
		Filters: proxytest.Filter("auth", "filters.http.basic_auth.v3.BasicAuth",
			proxytest.List(fmt.Sprintf("users: {inline_string: %+q}, forward_username_header: x-user", users), fields)),
		Web: func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header["X-User"], r.Header.Get("X-Meta"))
		},
	}
}

func TestOnlyTheRightPasswordGetsIn(t *testing.T) {
	p := setup("\ufeff# staff\r\n"+entry("ann", "a:b")+"\r\n\r\n"+entry("bob", "")+"\r\n", "").Start(t)
	good := "Authorization: " + basic("ann:a:b")
	for _, c := range []struct {
		headers []string
		want    string
	}{
		{nil, refused + "Missing username and password."},
		{[]string{"X-User: ann"}, refused + "Missing username and password."},
		{[]string{"Authorization: Bearer abc"}, refused + "Expected 'Basic' authentication scheme."},
		{[]string{"Authorization: Basic !!"}, refused + "Invalid basic credential format."},
		{[]string{"Authorization: " + basic("bob")}, refused + "Invalid basic credential format."},
		{[]string{good, "Authorization: " + basic("root:x")}, refused + "Invalid basic credential format."},
		{[]string{"Authorization: " + basic("ann:a")}, refused + "Invalid username/password combination."},
		{[]string{"Authorization: " + basic("eve:")}, refused + "Invalid username/password combination."},
		{[]string{good, "X-User: root"}, "200 [ann]"},
		{[]string{"Authorization: basic Ym9iOg"}, "200 [bob]"},
	} {
		if got := p.Get("/", c.headers...).String(); got != c.want {
			t.Errorf("%q: got %q, want %q", c.headers, got, c.want)
		}
	}
	p.Counts("http.test.basic_auth.denied", 8)
	p.Counts("http.test.basic_auth.allowed", 2)
	if got, want := p.Get(`/a?b="\`).Header.Get("WWW-Authenticate"), `Basic realm="http://site.test/a?b=\"\\"`; got != want {
		t.Errorf("got the challenge %s, want %s", got, want)
	}
}

func TestARouteHasItsOwnUsers(t *testing.T) {
	s := setup(entry("ann", "a"), "realm: staff, authentication_header: x-auth")
	s.Routes = `{match: {prefix: /own}, route: {cluster: web}, typed_per_filter_config: {auth: ` +
		proxytest.Typed("filters.http.basic_auth.v3.BasicAuthPerRoute", fmt.Sprintf("users: {inline_string: %q}", entry("bob", "b"))) +
		`}}, {match: {prefix: /}, route: {cluster: web}}`
	p := s.Start(t)
	for request, want := range map[[2]string]int{{"/", "ann:a"}: 200, {"/", "bob:b"}: 401, {"/own", "ann:a"}: 401, {"/own", "bob:b"}: 200} {
		if got := p.Get(request[0], "X-Auth: "+basic(request[1])); got.StatusCode != want {
			t.Errorf("%v: got %v, want %d", request, got, want)
		}
	}
	if got := p.Get("/own").Header.Get("WWW-Authenticate"); got != `Basic realm="staff"` {
		t.Errorf("got the challenge %s", got)
	}
}

func TestAllowMissingVouchesForNobody(t *testing.T) {
	s := setup(entry("ann", "a"), "allow_missing: true, emit_dynamic_metadata: true")
	s.Probe(func(x *filter.Exchange) {
		x.Request.Header.Set("X-Meta", match.Lookup(x.Metadata, "auth", "username").GetStringValue())
	})
	p := s.Start(t)
	for header, want := range map[string]string{
		"X-User: root":                     "200 []",
		"Authorization: Bearer abc":        "200 []",
		"Authorization: " + basic("ann:b"): refused + "Invalid username/password combination.",
		"Authorization: " + basic("ann:a"): "200 [ann]ann",
	} {
		if got := p.Get("/", header).String(); got != want {
			t.Errorf("%s: got %q, want %q", header, got, want)
		}
	}
}

func TestABadFileIsRefusedWithoutBeingQuoted(t *testing.T) {
	for users, want := range map[string]string{
		"hunter2":             "line 1 is not of the form",
		"\nann:$apr1$hunter2": "line 2: the hash does not start with {SHA}; make it with htpasswd -s",
		"ann:{SHA}hunter2=":   "not a SHA-1 digest",
		entry("ann", "") + "\n" + entry("ann", ""): "line 2 repeats a user",
	} {
		_, err := setup(users, "").Try(t)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", users, err, want)
		}
	}
}
