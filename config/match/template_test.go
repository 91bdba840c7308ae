package match_test

import (
	"strings"
	"testing"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

func TestTemplate(t *testing.T) {
	for _, c := range []struct{ template, yes, no string }{
		{"/", "/", "/a"},
		{"/a.b/", "/a.b/", "/a.b /axb/"},
		{"/a/*", "/a/b /a/[|] /a/\xff", "/a/ /a /a/b/c /A/b"},
		{"/a/**", "/a/ /a/b/c", "/a /ab"},
		{"/{x}/{y=b/**}.ts", "/a/b/c/d.ts", "/a/c/d.ts /a/b/cts"},
		{"/**/end", "/a/b/end", "/end /a/end/b"},
	} {
		r := config.NewReport()
		m := match.NewTemplate(c.template, r)
		for want, paths := range map[bool]string{true: c.yes, false: c.no} {
			for path := range strings.FieldsSeq(paths) {
				if m.Match(path) != want || r.Err() != nil {
					t.Errorf("%s on %s: want %t (%v)", c.template, path, want, r.Err())
				}
			}
		}
	}
	for bad := range strings.FieldsSeq("a //a /a* /*a/b /**/* /{a}/{a} /{a /{1} /{a=} /{a=b/} /a?b /*** /{a}/{b}/{c}/{d}/{e}/{f}") {
		r := config.NewReport()
		match.NewTemplate(bad, r)
		if r.Valid() {
			t.Errorf("%s was accepted", bad)
		}
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add("/a/{b=*/c}/**.d")
	f.Add("/a$(b)")
	f.Fuzz(func(t *testing.T, template string) {
		r := config.NewReport()
		m := match.NewTemplate(template, r)
		if r.Valid() && !strings.Contains(template, "{") && !m.Match(template) {
			t.Errorf("%q does not match itself", template)
		}
	})
}
