// Package matcher compiles Envoy's string, header and regular expression matchers.
package matcher

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/stream"
)

// maxRegex limits both the bytes of an expression and its size once repeats are written out.
const maxRegex = 1 << 16

// compile returns nil if it rejects the expression.
func compile(r lds.Report, expr, before, after string) *regexp.Regexp {
	tooLarge := fmt.Errorf("the expression exceeds the size limit of %d", maxRegex)
	if len(expr) > maxRegex {
		r.Fail("regex", tooLarge)
		return nil
	}
	// Parsing it alone first keeps an expression such as "a)|(b" from escaping its anchors.
	tree, err := syntax.Parse(expr, syntax.Perl)
	if err == nil && expandedSize(tree) > maxRegex {
		err = tooLarge
	}
	var re *regexp.Regexp
	if err == nil {
		re, err = regexp.Compile(before + expr + after)
	}
	r.Fail("regex", err)
	return re
}

func expandedSize(tree *syntax.Regexp) int {
	n := 1
	if tree.Op == syntax.OpLiteral {
		n = len(tree.Rune)
	}
	for _, child := range tree.Sub {
		n += expandedSize(child)
	}
	return n * max(1, tree.Min, tree.Max)
}

func never(string) bool { return false }

// Regex returns a test of a whole value.
func Regex(r lds.Report, m *matcherv3.RegexMatcher) func(string) bool {
	if re := compile(r, m.GetRegex(), `^(?:`, `)$`); re != nil {
		return re.MatchString
	}
	return never
}

// Rewrite returns a function that replaces every match, or nil if m is nil or rejected.
func Rewrite(r lds.Report, m *matcherv3.RegexMatchAndSubstitute) func(string) string {
	if m == nil {
		return nil
	}
	re := compile(r.At("pattern"), m.GetPattern().GetRegex(), "", "")
	if re == nil {
		return nil
	}
	replace, err := Replacer(re, m.GetSubstitution())
	r.Fail("substitution", err)
	return replace
}

// Replacer returns a function that replaces every match of re by a substitution in RE2's syntax.
func Replacer(re *regexp.Regexp, substitution string) (func(string) string, error) {
	template, err := goTemplate(substitution, re.NumSubexp())
	if err != nil {
		return nil, err
	}
	return func(s string) string { return re.ReplaceAllString(s, template) }, nil
}

// goTemplate translates RE2's substitution, with \1 for a group and \\ for a backslash, for package regexp.
func goTemplate(substitution string, groups int) (string, error) {
	var b strings.Builder
	for i := 0; i < len(substitution); i++ {
		switch c := substitution[i]; c {
		case '$':
			b.WriteString("$$")
		case '\\':
			i++
			switch {
			case i < len(substitution) && substitution[i] == '\\':
				b.WriteByte('\\')
			case i < len(substitution) && int(substitution[i]-'0') <= min(groups, 9):
				b.WriteString("${" + substitution[i:i+1] + "}")
			default:
				return "", fmt.Errorf("the backslash at position %d names no group of the pattern", i-1)
			}
		default:
			b.WriteByte(c)
		}
	}
	return b.String(), nil
}

// Lower is strings.ToLower for ASCII alone, as HTTP wants it: the length never changes.
func Lower(s string) string {
	var lower []byte
	for i := range len(s) {
		if c := s[i]; 'A' <= c && c <= 'Z' {
			if lower == nil {
				lower = []byte(s)
			}
			lower[i] = c + 'a' - 'A'
		}
	}
	if lower == nil {
		return s
	}
	return string(lower)
}

func equal(a, b string) bool { return a == b }

func against(test func(value, pattern string) bool, pattern string, ignoreCase bool) func(string) bool {
	if ignoreCase {
		pattern = Lower(pattern)
		return func(s string) bool { return test(Lower(s), pattern) }
	}
	return func(s string) bool { return test(s, pattern) }
}

// String compiles a string matcher.
func String(r lds.Report, m *matcherv3.StringMatcher) func(string) bool {
	switch p := m.GetMatchPattern().(type) {
	case *matcherv3.StringMatcher_Exact:
		return against(equal, p.Exact, m.GetIgnoreCase())
	case *matcherv3.StringMatcher_Prefix:
		return against(strings.HasPrefix, p.Prefix, m.GetIgnoreCase())
	case *matcherv3.StringMatcher_Suffix:
		return against(strings.HasSuffix, p.Suffix, m.GetIgnoreCase())
	case *matcherv3.StringMatcher_Contains:
		return against(strings.Contains, p.Contains, m.GetIgnoreCase())
	case *matcherv3.StringMatcher_SafeRegex:
		return Regex(r.At("safe_regex"), p.SafeRegex)
	}
	return never // the support table has rejected it
}

// Condition is a test of a request's or response's head.
type Condition func(*stream.Head) bool

// Conditions is a list of tests.
type Conditions []Condition

// All reports whether every condition holds.
func (cs Conditions) All(h *stream.Head) bool {
	for _, holds := range cs {
		if !holds(h) {
			return false
		}
	}
	return true
}

// Any reports whether some condition holds.
func (cs Conditions) Any(h *stream.Head) bool {
	for _, holds := range cs {
		if holds(h) {
			return true
		}
	}
	return false
}

// Headers compiles the header matchers of a repeated field.
func Headers(r lds.Report, field string, ms []*routev3.HeaderMatcher) Conditions {
	var cs Conditions
	for i, m := range ms {
		cs = append(cs, Header(r.Index(field, i), m))
	}
	return cs
}

// Header compiles a header matcher. A missing header fails every test of its value, inverted or not.
func Header(r lds.Report, m *routev3.HeaderMatcher) Condition {
	name, invert, missingIsEmpty := stream.NewName(m.GetName()), m.GetInvertMatch(), m.GetTreatMissingHeaderAsEmpty()
	var test func(string) bool // nil tests for presence
	wantPresent := true
	switch s := m.GetHeaderMatchSpecifier().(type) {
	case *routev3.HeaderMatcher_PresentMatch:
		wantPresent = s.PresentMatch
	case *routev3.HeaderMatcher_StringMatch:
		test = String(r.At("string_match"), s.StringMatch)
	case *routev3.HeaderMatcher_SafeRegexMatch:
		test = Regex(r.At("safe_regex_match"), s.SafeRegexMatch)
	case *routev3.HeaderMatcher_ExactMatch:
		test = func(v string) bool { return s.ExactMatch == "" || v == s.ExactMatch }
	case *routev3.HeaderMatcher_PrefixMatch:
		test = against(strings.HasPrefix, s.PrefixMatch, false)
	case *routev3.HeaderMatcher_SuffixMatch:
		test = against(strings.HasSuffix, s.SuffixMatch, false)
	case *routev3.HeaderMatcher_ContainsMatch:
		test = against(strings.Contains, s.ContainsMatch, false)
	case *routev3.HeaderMatcher_RangeMatch:
		test = func(v string) bool {
			n, err := strconv.ParseInt(v, 10, 64)
			return err == nil && s.RangeMatch.GetStart() <= n && n < s.RangeMatch.GetEnd()
		}
	}
	return func(h *stream.Head) bool {
		value, present := h.Get(name)
		present = present || missingIsEmpty
		if test == nil {
			return (present == wantPresent) != invert
		}
		return present && test(value) != invert
	}
}
