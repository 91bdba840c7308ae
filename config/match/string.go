package match

import (
	"regexp"
	"regexp/syntax"
	"strings"

	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/regexsize"
)

// The limits on a regular expression. Envoy's default is a program of 100 instructions, which Istio raises to 32,768.
const (
	maxRegexBytes   = 32 << 10
	maxRegexProgram = 32 << 10
)

type kind uint8

const (
	never kind = iota
	exact
	prefix
	suffix
	contains
	regex
)

// String is a compiled StringMatcher. The zero value matches nothing.
type String struct {
	text string // in lower case if fold is set
	re   *regexp.Regexp
	kind kind
	fold bool // ignore the case of ASCII letters
}

// NewString compiles m. The report stands at the matcher.
func NewString(m *matcherv3.StringMatcher, r config.Report) String {
	s := String{fold: m.GetIgnoreCase()}
	switch p := m.GetMatchPattern().(type) {
	case *matcherv3.StringMatcher_Exact:
		s.kind, s.text = exact, p.Exact
	case *matcherv3.StringMatcher_Prefix:
		s.kind, s.text = prefix, p.Prefix
	case *matcherv3.StringMatcher_Suffix:
		s.kind, s.text = suffix, p.Suffix
	case *matcherv3.StringMatcher_Contains:
		s.kind, s.text = contains, p.Contains
	case *matcherv3.StringMatcher_SafeRegex:
		return NewRegex(p.SafeRegex, r.At("safe_regex")) // as in Envoy, ignore_case does not apply
	case nil:
		r.Invalid("", "a match pattern is required")
	default:
		r.Unsupported("custom", "custom string matchers")
	}
	if s.fold {
		s.text = Lower(s.text)
	}
	return s
}

// NewRegex compiles a matcher that must match the whole value, byte by byte. The report stands at the RegexMatcher.
func NewRegex(m *matcherv3.RegexMatcher, r config.Report) String {
	tree := parse(m.GetRegex(), r)
	if tree == nil {
		return String{}
	}
	// Printing the tree closes whatever the pattern leaves open, such as \Q.
	re, err := regexp.Compile(`\A(?:` + tree.String() + `)\z`)
	if err != nil {
		r.Fail("regex", err)
		return String{}
	}
	return String{kind: regex, re: re}
}

func parse(pattern string, r config.Report) *syntax.Regexp {
	if len(pattern) > maxRegexBytes {
		r.Fail("regex", config.OverLimit("%d bytes exceed the limit of %d", len(pattern), maxRegexBytes))
		return nil
	}
	tree, err := syntax.Parse(widen(pattern), syntax.Perl)
	if err != nil {
		r.Fail("regex", err)
		return nil
	}
	if regexsize.Instructions(tree) > maxRegexProgram {
		r.Fail("regex", config.OverLimit("the program exceeds the limit of %d instructions", maxRegexProgram))
		return nil
	}
	return tree
}

// Match reports whether the value matches.
func (s String) Match(value string) bool {
	if s.fold {
		value = Lower(value)
	}
	switch s.kind {
	case exact:
		return value == s.text
	case prefix:
		return strings.HasPrefix(value, s.text)
	case suffix:
		return strings.HasSuffix(value, s.text)
	case contains:
		return strings.Contains(value, s.text)
	case regex:
		return s.re.MatchString(widen(value))
	}
	return false
}

// Exact returns the text of a matcher of the kind "exact".
func (s String) Exact() (text string, ok bool) { return s.text, s.kind == exact }

// Lower maps ASCII letters only, so the length never changes. Unicode's folding would make the Kelvin sign match "k".
func Lower(s string) string {
	var b []byte
	for i := range len(s) {
		if c := s[i]; 'A' <= c && c <= 'Z' {
			if b == nil {
				b = []byte(s)
			}
			b[i] = c + 'a' - 'A'
		}
	}
	if b == nil {
		return s
	}
	return string(b)
}
