package urlpath

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestNormalize(t *testing.T) {
	for path, want := range map[string]string{
		"/": "/", "/a/b/../c": "/a/c", "/a/.": "/a/", "/a/..": "/", "/../../a": "/a", "/a//../b": "/a/b", "/a/.//b": "/a//b",
		"/.a/..b/...": "/.a/..b/...", "/a/%2e%2E/b": "/b", `/a\..\b`: "/b", "/%41%7e%2f%2F%25%c0": "/A~%2f%2F%25%c0",
		"/a b\"é": "/a%20b%22%C3%A9", "/%252e%252e/": "/%252e%252e/", "/a;b=c/..": "/",
		"/a/..;x=y/b": "/b", "/.;/a": "/a", "/a/%2e%2e;": "/", "/a/...;/b": "/a/...;/b", "/a/..%3b": "/a/..%3b",
		"/%00": "", "/%": "", "/%2": "", "/%%32%65": "", "/%+1": "",
	} {
		if got, ok := Normalize(path); got != want || ok != (want != "") {
			t.Errorf("Normalize(%q) = %q, %t; want %q", path, got, ok, want)
		}
	}
}

// resolve is RFC 3986's removal of dot segments, on a list.
func resolve(segments []string) []string {
	var out []string
	for i, s := range segments {
		if s != "." && s != ".." {
			out = append(out, s)
			continue
		}
		if s == ".." && len(out) > 0 {
			out = out[:len(out)-1]
		}
		if i == len(segments)-1 {
			out = append(out, "")
		}
	}
	return out
}

func decodedSegments(path string) ([]string, bool) {
	segments := strings.Split(strings.ReplaceAll(path, `\`, "/"), "/")[1:]
	for i := range segments {
		name, _, _ := strings.Cut(segments[i], ";")
		if dots, _ := url.PathUnescape(name); dots == "." || dots == ".." {
			if rest, err := url.PathUnescape(segments[i]); err == nil && !strings.Contains(rest, "\x00") {
				segments[i] = dots
			}
		}
		var err error
		if segments[i], err = url.PathUnescape(segments[i]); err != nil || strings.Contains(segments[i], "\x00") {
			return nil, false
		}
	}
	return segments, true
}

func FuzzNormalize(f *testing.F) {
	for _, seed := range []string{"a/../b", "%2e%2e/x", `a\.\b`, "/a//..//", "%2f..%5c", "é%zz", ".."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		path = "/" + path
		got, ok := Normalize(path)
		given, valid := decodedSegments(path)
		if ok != valid {
			t.Fatalf("Normalize(%q) reports %t", path, ok)
		}
		if !ok {
			return
		}
		if segments, _ := decodedSegments(got); !slices.Equal(segments, resolve(given)) || !Valid(got) {
			t.Fatalf("Normalize(%q) = %q, want the segments %q", path, got, resolve(given))
		}
		for _, stable := range []string{got, MergeSlashes(got)} {
			if again, _ := Normalize(stable); again != stable {
				t.Fatalf("%q, from %q, is normalised again to %q", stable, path, again)
			}
		}
		if !strings.Contains(got, "//") && !strings.Contains(path, "//") && !strings.ContainsAny(path, `%\;`) {
			if want := new(url.URL).ResolveReference(&url.URL{Path: path}).Path; "/"+strings.Join(resolve(given), "/") != want {
				t.Fatalf("Normalize(%q) = %q, but package url gives %q", path, got, want)
			}
		}
	})
}

func FuzzSendable(f *testing.F) {
	for _, seed := range []string{"/a?b", "//a|%2f", "a b\r\n", "/?", "http://x/", "/#"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		sendable := func(s string) bool { return Valid(s) && strings.HasPrefix(s, "/") && !strings.Contains(s, "#") }
		if sent := Sendable(target); !sendable(sent) || sendable(target) && sent != target {
			t.Fatalf("%q is sent as %q", target, sent)
		}
	})
}

func FuzzParameters(f *testing.F) {
	f.Add("/a;b=c;d/e;/f", uint8(4))
	f.Fuzz(func(t *testing.T, path string, n uint8) {
		want := regexp.MustCompile(`;[^/]*`).ReplaceAllString(path, "")
		if got := WithoutParameters(path); got != want {
			t.Fatalf("%q without parameters is %q", path, got)
		}
		if length := WithParameters(path, int(n)); length <= len(path) && WithoutParameters(path[:length]) != want[:n] {
			t.Fatalf("the first %d bytes of %q are in %q", n, want, path[:length])
		}
	})
}
