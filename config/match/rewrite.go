package match

import (
	"regexp"

	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/hearth/hearth/config"
)

// special finds what RE2 and package regexp write differently in a substitution.
var special = regexp.MustCompile(`(?s)\$|\\.?`)

// Rewrite returns a function that replaces every match of a pattern, within the size limit. It returns nil for nil, and
// if it rejects the pattern. The report stands at m.
func Rewrite(m *matcherv3.RegexMatchAndSubstitute, r config.Report) func(string) string {
	if m == nil || parse(m.GetPattern().GetRegex(), r.At("pattern")) == nil {
		return nil
	}
	re, err := regexp.Compile(widen(m.GetPattern().GetRegex()))
	if err != nil {
		r.Fail("pattern.regex", err)
		return nil
	}
	template := special.ReplaceAllStringFunc(widen(m.GetSubstitution()), func(s string) string {
		switch {
		case s == "$":
			return "$$"
		case s == `\\`:
			return `\`
		case len(s) == 2 && int(s[1]-'0') <= min(re.NumSubexp(), 9):
			return "${" + s[1:] + "}"
		}
		r.Invalid("substitution", "%q names no group of the pattern", s)
		return ""
	})
	return func(s string) string { return narrow(re.ReplaceAllString(widen(s), template)) }
}
