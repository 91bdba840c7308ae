package basicauth

import (
	"crypto/sha1"
	"encoding/base64"
	"strings"
	"testing"
)

func FuzzAuthenticate(f *testing.F) {
	f.Add("Basic YW5uOmE=")
	f.Add("basic YW5uOg")
	known := users{"ann": sha1.Sum([]byte("a"))}
	f.Fuzz(func(t *testing.T, line string) {
		name, refused := known.authenticate([]string{line})
		if refused != nil {
			return
		}
		if sent, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(line[len(scheme):], "=")); name != "ann" || string(sent) != "ann:a" {
			t.Errorf("%q got in as %q", line, name)
		}
	})
}

func FuzzParseUsers(f *testing.F) {
	f.Add("# a\nann:{SHA}hvfkN/qlp/zhXR3cuerq6jd2Z7g=\n")
	f.Fuzz(func(t *testing.T, text string) {
		all, _ := parseUsers(text)
		for name := range all {
			if name == "" || strings.ContainsAny(name, ":\n") {
				t.Errorf("got the user %q", name)
			}
		}
	})
}
