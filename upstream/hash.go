package upstream

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// HashPolicy computes a request's hash exactly as Envoy does. It is safe for concurrent use.
type HashPolicy struct{ sources []hashSource }

// hashSource is one entry of a hash_policy. At most one of the first five fields is set.
type hashSource struct {
	header, cookie, parameter, state string
	sourceIP                         bool

	rewrite    func(string) string // for a header's values; may be nil
	attributes string              // of a cookie that is made up when absent; empty if none is
	terminal   bool
}

// NewHashPolicy compiles a route's hash_policy. It returns nil if that is empty. An error names the field, from
// "hash_policy" on.
func NewHashPolicy(configs []*routev3.RouteAction_HashPolicy) (*HashPolicy, error) {
	if len(configs) == 0 {
		return nil, nil // a nil policy works
	}
	p, r := new(HashPolicy), config.NewReport()
	for i, cfg := range configs {
		p.sources = append(p.sources, newHashSource(cfg, r.Index("hash_policy", i)))
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	return p, nil
}

// parseHashPolicy compiles the cluster's own policy. That of a typed balancing policy replaces that of the HTTP options.
func (v *Version) parseHashPolicy(r config.Report) {
	configs, field := v.policy.HashPolicy, "load_balancing_policy"
	if len(configs) == 0 {
		configs, field = v.http.HashPolicy(), pool.OptionsField
	}
	var err error
	v.hash, err = NewHashPolicy(configs)
	r.Fail(field, err)
}

func newHashSource(cfg *routev3.RouteAction_HashPolicy, r config.Report) hashSource {
	s := hashSource{
		header:    http.CanonicalHeaderKey(strings.ToLower(cfg.GetHeader().GetHeaderName())),
		cookie:    cfg.GetCookie().GetName(),
		parameter: cfg.GetQueryParameter().GetName(),
		state:     cfg.GetFilterState().GetKey(),
		sourceIP:  cfg.GetConnectionProperties().GetSourceIp(),
		rewrite:   match.Rewrite(cfg.GetHeader().GetRegexRewrite(), r.At("header.regex_rewrite")),
		terminal:  cfg.GetTerminal(),
	}
	if c := cfg.GetCookie(); c.GetTtl() != nil {
		s.attributes = cookieAttributes(c)
		if !httpguts.ValidHeaderFieldValue(s.cookie + s.attributes) {
			r.Invalid("cookie", "the name, path or an attribute has a control character")
		}
	}
	return s
}

func cookieAttributes(cfg *routev3.RouteAction_HashPolicy_Cookie) string {
	var text []byte
	if seconds := cfg.GetTtl().GetSeconds(); seconds > 0 {
		text = strconv.AppendInt(append(text, "; Max-Age="...), seconds, 10)
	}
	if cfg.GetPath() != "" {
		text = append(text, "; Path="+cfg.GetPath()...)
	}
	for _, a := range cfg.GetAttributes() {
		text = append(text, "; "+a.GetName()...)
		if a.GetValue() != "" {
			text = append(text, "="+a.GetValue()...)
		}
	}
	return string(text) + "; HttpOnly"
}

// Hash returns the hash for a [Hint], and whether any entry of the policy found a value. A nil policy finds none.
//
// The source IP is that of req.RemoteAddr, or else of d, which may be nil. Given d, an absent cookie that has a ttl is
// made up: send setCookies back to the client as Set-Cookie headers.
func (p *HashPolicy) Hash(req *http.Request, d *Downstream) (hash uint64, found bool, setCookies []string) {
	return p.HashWithState(req, d, nil)
}

// HashWithState is [HashPolicy.Hash] for a caller that has filter state. The function returns the text of a hashable entry.
func (p *HashPolicy) HashWithState(req *http.Request, d *Downstream, state func(key string) (string, bool)) (hash uint64, found bool, setCookies []string) {
	if p == nil {
		return 0, false, nil
	}
	for i := range p.sources {
		s := &p.sources[i]
		var one [1]string
		values := one[:0]
		switch {
		case s.header != "":
			one[0] = pseudoHeader(req, s.header)
			if one[0] != "" {
				values = one[:]
			} else {
				values = req.Header[s.header]
			}
		case s.cookie != "":
			head := match.Head{Header: req.Header}
			value, _ := head.Cookie(s.cookie)
			if value == "" && s.attributes != "" && d != nil {
				value = fmt.Sprintf("%016x", xxhash.Sum64String(d.Remote.String()+d.Local.String()))
				setCookies = append(setCookies, s.cookie+`="`+value+`"`+s.attributes)
			}
			if value != "" {
				values = append(values, value)
			}
		case s.parameter != "":
			head := match.Head{Path: pseudoHeader(req, ":path")}
			if value, ok := head.Query(s.parameter); ok {
				values = append(values, value)
			}
		case s.state != "" && state != nil:
			if value, ok := state(s.state); ok {
				values = append(values, value)
			}
		case s.sourceIP:
			if ip := sourceIP(req, d); ip.IsValid() {
				values = append(values, ip.String())
			}
		}
		if len(values) > 0 {
			hash, found = bits.RotateLeft64(hash, 1)^hashValues(values, s.rewrite), true
		}
		if found && s.terminal {
			break
		}
	}
	return hash, found, setCookies
}

// hashValues takes the values in sorted order, each with the hash so far as its seed.
func hashValues(values []string, rewrite func(string) string) (hash uint64) {
	if len(values) == 1 && rewrite == nil {
		return xxhash.Sum64String(values[0])
	}
	sorted := slices.Clone(values)
	for i := 0; rewrite != nil && i < len(sorted); i++ {
		sorted[i] = rewrite(sorted[i])
	}
	slices.Sort(sorted)
	var digest xxhash.Digest
	for _, value := range sorted {
		digest.ResetWithSeed(hash)
		_, _ = digest.WriteString(value) // never fails
		hash = digest.Sum64()
	}
	return hash
}

// pseudoHeader returns what net/http keeps outside a request's Header, and "" for any other name.
func pseudoHeader(req *http.Request, name string) string {
	switch {
	case req.URL == nil:
	case name == ":authority", name == "Host":
		return cmp.Or(req.Host, req.URL.Host)
	case name == ":path":
		return req.URL.RequestURI()
	case name == ":method":
		return cmp.Or(req.Method, http.MethodGet)
	case name == ":scheme":
		return req.URL.Scheme
	}
	return ""
}

func sourceIP(req *http.Request, d *Downstream) netip.Addr {
	remote, err := netip.ParseAddrPort(req.RemoteAddr)
	if err != nil && d != nil {
		remote = d.Remote
	}
	return remote.Addr()
}
