package match

import (
	"slices"
	"strconv"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/hearth/hearth/config"
)

type headerTest uint8

const (
	byText headerTest = iota
	byRange
	byPresence
	byAbsence
)

// Header is a compiled HeaderMatcher.
//
// Each line of a repeated header is tested alone, and one that passes is enough; an inverted matcher needs all to fail.
// A missing header fails every test of its value, inverted or not, unless it is to be treated as empty.
type Header struct {
	name                   Name
	text                   String
	numbers                *typev3.Int64Range
	test                   headerTest
	invert, missingIsEmpty bool
}

// NewHeader compiles m.
func NewHeader(m *routev3.HeaderMatcher, r config.Report) Header {
	h := Header{name: NewName(m.GetName()), invert: m.GetInvertMatch(), missingIsEmpty: m.GetTreatMissingHeaderAsEmpty()}
	switch s := m.GetHeaderMatchSpecifier().(type) {
	case nil:
		h.test = byPresence
	case *routev3.HeaderMatcher_PresentMatch:
		h.test = byAbsence
		if s.PresentMatch {
			h.test = byPresence
		}
	case *routev3.HeaderMatcher_RangeMatch:
		h.test, h.numbers = byRange, s.RangeMatch
	case *routev3.HeaderMatcher_StringMatch:
		h.text = NewString(s.StringMatch, r.At("string_match"))
	case *routev3.HeaderMatcher_SafeRegexMatch:
		h.text = NewRegex(s.SafeRegexMatch, r.At("safe_regex_match"))
	case *routev3.HeaderMatcher_ExactMatch:
		h.text = String{kind: exact, text: s.ExactMatch}
		if s.ExactMatch == "" { // which Envoy takes for any value
			h.text.kind = prefix
		}
	case *routev3.HeaderMatcher_PrefixMatch:
		h.text = String{kind: prefix, text: s.PrefixMatch}
	case *routev3.HeaderMatcher_SuffixMatch:
		h.text = String{kind: suffix, text: s.SuffixMatch}
	case *routev3.HeaderMatcher_ContainsMatch:
		h.text = String{kind: contains, text: s.ContainsMatch}
	}
	return h
}

// Match reports whether the head matches.
func (h *Header) Match(head *Head) bool {
	var one [1]string
	var values []string
	if value, pseudo := head.pseudo(h.name); !pseudo {
		values = head.Header[string(h.name)]
	} else if value != "" {
		one[0], values = value, one[:]
	}
	if len(values) == 0 && h.missingIsEmpty {
		values = one[:]
	}
	present := len(values) > 0
	if h.test == byPresence || h.test == byAbsence {
		return (present == (h.test == byPresence)) != h.invert
	}
	return present && slices.ContainsFunc(values, h.matchValue) != h.invert
}

func (h *Header) matchValue(value string) bool {
	if h.test == byText {
		return h.text.Match(value)
	}
	n, err := strconv.ParseInt(value, 10, 64)
	return err == nil && h.numbers.GetStart() <= n && n < h.numbers.GetEnd()
}

// Headers is a list of header matchers.
type Headers []Header

// NewHeaders compiles a repeated field of the message at which the report stands.
func NewHeaders(ms []*routev3.HeaderMatcher, r config.Report, field string) Headers {
	var hs Headers
	for i, m := range ms {
		hs = append(hs, NewHeader(m, r.Index(field, i)))
	}
	return hs
}

// All reports whether every one matches.
func (hs Headers) All(head *Head) bool {
	for i := range hs {
		if !hs[i].Match(head) {
			return false
		}
	}
	return true
}

// Any reports whether some one matches.
func (hs Headers) Any(head *Head) bool {
	for i := range hs {
		if hs[i].Match(head) {
			return true
		}
	}
	return false
}

// Query is a compiled QueryParameterMatcher. It tests the parameter's first value, not percent-decoded.
type Query struct {
	name string
	text String
	test headerTest
}

// NewQuery compiles m.
func NewQuery(m *routev3.QueryParameterMatcher, r config.Report) Query {
	switch {
	case m.GetStringMatch() != nil:
		return Query{name: m.GetName(), text: NewString(m.GetStringMatch(), r.At("string_match"))}
	case m.GetQueryParameterMatchSpecifier() == nil || m.GetPresentMatch():
		return Query{name: m.GetName(), test: byPresence}
	}
	return Query{name: m.GetName(), test: byAbsence}
}

// Match reports whether the head matches.
func (q *Query) Match(head *Head) bool {
	value, present := head.Query(q.name)
	if q.test == byText {
		return present && q.text.Match(value)
	}
	return present == (q.test == byPresence)
}
