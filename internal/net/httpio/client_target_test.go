package httpio

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func TestTargetFollowsAChangedURL(t *testing.T) {
	for want, change := range map[string]func(*url.URL){
		"/a%2fb|c?q":  func(*url.URL) {},
		"/new?q":      func(u *url.URL) { u.Path = "/new" },
		"/a/b%7Cc?r":  func(u *url.URL) { u.RawQuery = "r" },
		"/%61/b%7c?q": func(u *url.URL) { u.Path, u.RawPath = "/a/b|", "/%61/b%7c" },
		"/opaque?q":   func(u *url.URL) { u.Opaque = "/opaque" },
	} {
		req := &http.Request{URL: new(url.URL)}
		SetTarget(req, "/a%2fb|c?q")
		change(req.URL)
		if got := Target(req); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzTarget(f *testing.F) {
	for _, seed := range []string{"", "100%", "/a|b", "a%2Fb%zz%4", "?", "a?b?c#d", "é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		target, req := "/"+rest, &http.Request{URL: new(url.URL)}
		SetTarget(req, target)
		if got := Target(req); got != target {
			t.Errorf("%q is sent as %q", target, got)
		}
		path, _, _ := strings.Cut(target, "?")
		if want, err := url.PathUnescape(path); err == nil && req.URL.Path != want {
			t.Errorf("%q has the path %q, want %q", target, req.URL.Path, want)
		}
	})
}
