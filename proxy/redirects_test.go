package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hearth/hearth/proxy/filter"
)

// redirector redirects /hop?STATUS,LOCATION, and describes any other request.
func redirector(w http.ResponseWriter, r *http.Request) {
	body := readAll(r.Body)
	if r.URL.Path != "/hop" {
		fmt.Fprintf(w, "%s %s%s [%s] [%s]", r.Method, r.Host, r.RequestURI, body, r.Header.Get("X-Token"))
		return
	}
	var status int
	code, location, _ := strings.Cut(r.URL.RawQuery, ",")
	_, _ = fmt.Sscan(code, &status)
	w.Header().Set("Location", strings.ReplaceAll(location, "HASH", "#"))
	w.Header().Set("X-Token", "new")
	w.WriteHeader(status)
}

func following(policy string) string {
	return `{name: first, match: {path: /hop}, request_body_buffer_limit: 8, route: {cluster: web, internal_redirect_policy: {` + policy + `}}},
		{name: second, match: {prefix: /to}, route: {cluster: web}}`
}

func TestInternalRedirects(t *testing.T) {
	predicate := func(kind, message, fields string) string {
		return `predicates: [{name: p, typed_config: {` + list(`"@type": `+extensions+"internal_redirect."+kind+".v3."+message, fields) + `}}]`
	}
	const twice = "302,http://a/hop?302,http://b/to"
	clusters := web(backend(t, redirector))
	for name, c := range map[string]struct{ policy, query, body, want, passed string }{
		"followed":        {"", "302,http://b:81/x/../to?a=%zzHASHpart", "hello", "200 PUT b:81/to?a=%zz [hello] [old]", ""},
		"see other":       {"redirect_response_codes: [303]", "303,http://b/to", "hello", "200 GET b/to [] [old]", ""},
		"other status":    {"", "307,http://b/to", "", "307", ""},
		"copied header":   {"response_headers_to_copy: [x-token]", "302,http://b/to", "", "200 PUT b/to [] [new]", ""},
		"long body":       {"", "302,http://b/to", "more than eight", "302", ""},
		"relative":        {"", "302,/to", "", "302", "bad_location"},
		"user":            {"", "302,http://me@b/to", "", "302", "bad_location"},
		"no route":        {"", "302,http://b/nowhere", "", "302", "no_route"},
		"scheme":          {"", "302,https://b/to", "", "302", "unsafe_scheme"},
		"allowed scheme":  {"allow_cross_scheme_redirect: true", "302,https://b/to", "", "200 PUT b/to [] [old]", ""},
		"unsafe scheme":   {"allow_cross_scheme_redirect: true, " + predicate("safe_cross_scheme", "SafeCrossSchemeConfig", ""), "302,https://b/to", "", "302", "predicate"},
		"too many":        {"", twice, "", "302", "too_many_redirects"},
		"two":             {"max_internal_redirects: 2", twice, "hello", "200 PUT b/to [hello] [old]", ""},
		"previous route":  {"max_internal_redirects: 2, " + predicate("previous_routes", "PreviousRoutesConfig", ""), twice, "", "302", "predicate"},
		"listed route":    {predicate("allow_listed_routes", "AllowListedRoutesConfig", "allowed_route_names: [second]"), "302,http://b/to", "", "200 PUT b/to [] [old]", ""},
		"unlisted route":  {predicate("allow_listed_routes", "AllowListedRoutesConfig", "allowed_route_names: [first]"), "302,http://b/to", "", "302", "predicate"},
		"no filter state": {predicate("filter_state", "FilterStateConfig", "redirect_enabled_key: k"), "302,http://b/to", "", "302", "predicate"},
	} {
		f := setup{manager: "normalize_path: true", routes: following(c.policy), clusters: clusters}.start(t)
		got := f.dial().send(request("PUT", "/hop?"+c.query, "X-Token: old", fmt.Sprint("Content-Length: ", len(c.body))) + c.body).answer()
		equal(t, name, got.String(), c.want)
		if c.passed != "" {
			f.counts("http.test.passthrough_internal_redirect_"+c.passed, 1)
		}
	}
}

func TestFiltersGuardTheTargetOfAnInternalRedirect(t *testing.T) {
	var responses atomic.Int32
	ends := make(chan string, 2)
	f := setup{routes: following(""), clusters: web(backend(t, redirector))}.hooked(t, filter.Hooks{
		Request: func(x *filter.Exchange) *filter.Reply {
			if x.Route.Name == "second" {
				return &filter.Reply{Status: http.StatusForbidden, Body: x.Request.Header.Get("X-Envoy-Original-Url"), Details: "denied"}
			}
			return nil
		},
		Response: func(*filter.Exchange, *http.Response) { responses.Add(1) },
		End:      func(x *filter.Exchange) { ends <- x.Details },
	})
	equal(t, "answer", f.get("/hop?302,http://b/to").String(), "403 http://site.test/hop?302,http://b/to")
	equal(t, "ends", receive(t, ends)+" "+receive(t, ends), "internal_redirect denied")
	equal(t, "responses", responses.Load(), 1)
}
