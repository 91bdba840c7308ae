package jwtauthn

import (
	"net/http"
	"strings"

	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/query"
)

type locationKind uint8

const (
	inHeader locationKind = iota
	inParameter
	inCookie
)

// location is a place in a request where tokens may be.
type location struct {
	kind         locationKind
	name, prefix string
}

func newLocations(cfg *jwtv3.JwtProvider) (all []location) {
	for _, h := range cfg.GetFromHeaders() {
		all = append(all, location{inHeader, http.CanonicalHeaderKey(h.GetName()), h.GetValuePrefix()})
	}
	for _, name := range cfg.GetFromParams() {
		all = append(all, location{kind: inParameter, name: name})
	}
	for _, name := range cfg.GetFromCookies() {
		all = append(all, location{kind: inCookie, name: name})
	}
	if len(all) == 0 {
		return []location{{inHeader, "Authorization", "Bearer "}, {kind: inParameter, name: "access_token"}}
	}
	return all
}

// found is the text of a token, and where it was.
type found struct {
	text string
	at   location
}

// find appends every token that is at the location.
func (l location) find(all []found, head *match.Head) []found {
	switch l.kind {
	case inHeader:
		return l.findInHeader(all, head.Header[l.name])
	case inParameter:
		for _, text := range query.Values(head.Path, l.name) {
			all = append(all, found{text, l})
		}
	case inCookie:
		for _, line := range head.Header["Cookie"] {
			for pair := range strings.SplitSeq(line, ";") {
				name, value, _ := strings.Cut(pair, "=")
				if text := strings.Trim(strings.TrimSpace(value), `"`); strings.TrimSpace(name) == l.name && text != "" {
					all = append(all, found{text, l})
				}
			}
		}
	}
	return all
}

// findInHeader finds nothing if no line has the prefix. Otherwise it takes each line for a token, so that none can ride
// along with a good one.
func (l location) findInHeader(all []found, lines []string) []found {
	before, prefixed := len(all), false
	for _, line := range lines {
		if _, rest, ok := strings.Cut(line, l.prefix); ok {
			line, prefixed = rest, true
			if l.prefix != "" {
				line = strings.TrimLeftFunc(line, func(c rune) bool { return !inToken(c) })
			}
		}
		all = append(all, found{line, l})
	}
	if !prefixed {
		return all[:before]
	}
	return all
}

func inToken(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.'
}

// clear takes the tokens off the request. As in Envoy, cookies stay.
func (l location) clear(x *filter.Exchange) {
	switch l.kind {
	case inHeader:
		delete(x.Request.Header, l.name)
	case inParameter:
		x.SetPath(query.Remove(x.Head().Path, l.name))
	}
}
