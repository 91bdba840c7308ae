package route

import (
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/internal/matcher"
	"github.com/hearth/hearth/proxy/internal/stream"
)

// HashPolicy computes a request's hash exactly as Envoy does.
type HashPolicy []hashSource

type hashSource struct {
	// value appends to setCookies, unless that is nil, a cookie that it had to make up.
	value    func(info *stream.Info, setCookies *[]string) (uint64, bool)
	terminal bool
}

func newHashPolicy(r lds.Report, configs []*routev3.RouteAction_HashPolicy) HashPolicy {
	var policy HashPolicy
	for i, config := range configs {
		r := r.Index("hash_policy", i)
		rewrite := matcher.Rewrite(r.At("header.regex_rewrite"), config.GetHeader().GetRegexRewrite())
		if c := config.GetCookie(); c != nil && !httpguts.ValidHeaderFieldValue(c.GetName()+cookieAttributes(c)) {
			r.Fail("cookie", errors.New("the name, path or an attribute has a control character"))
		}
		policy = append(policy, newHashSource(config, rewrite))
	}
	return policy
}

// ClusterHashPolicy compiles the policy of a cluster, which was judged together with that cluster.
func ClusterHashPolicy(configs []*routev3.RouteAction_HashPolicy) HashPolicy {
	policy := make(HashPolicy, len(configs))
	for i, config := range configs {
		var rewrite func(string) string
		if m := config.GetHeader().GetRegexRewrite(); m != nil {
			if re, err := regexp.Compile(m.GetPattern().GetRegex()); err == nil {
				rewrite, _ = matcher.Replacer(re, m.GetSubstitution()) // like RE2, leave the value alone if this is broken
			}
		}
		policy[i] = newHashSource(config, rewrite)
	}
	return policy
}

func newHashSource(config *routev3.RouteAction_HashPolicy, rewrite func(string) string) hashSource {
	s := hashSource{terminal: config.GetTerminal()}
	switch {
	case config.GetHeader() != nil:
		name := stream.NewName(config.GetHeader().GetHeaderName())
		s.value = func(info *stream.Info, _ *[]string) (uint64, bool) { return hashHeader(&info.Request, name, rewrite) }
	case config.GetCookie() != nil:
		s.value = cookieSource(config.GetCookie())
	case config.GetQueryParameter() != nil:
		name := config.GetQueryParameter().GetName()
		s.value = func(info *stream.Info, _ *[]string) (uint64, bool) {
			value, ok := info.Request.Query(name)
			return xxhash.Sum64String(value), ok
		}
	default:
		byIP := config.GetConnectionProperties().GetSourceIp()
		s.value = func(info *stream.Info, _ *[]string) (uint64, bool) {
			return xxhash.Sum64String(info.Client.Addr().String()), byIP && info.Client.IsValid()
		}
	}
	return s
}

func hashHeader(req *stream.Head, name stream.Name, rewrite func(string) string) (uint64, bool) {
	values := req.Header[string(name)]
	if len(values) <= 1 {
		value, ok := req.Get(name)
		if ok && rewrite != nil {
			value = rewrite(value)
		}
		return xxhash.Sum64String(value), ok
	}
	values = slices.Clone(values)
	for i := 0; rewrite != nil && i < len(values); i++ {
		values[i] = rewrite(values[i])
	}
	slices.Sort(values)
	var hash uint64
	for _, value := range values {
		digest := xxhash.NewWithSeed(hash)
		_, _ = digest.WriteString(value) // never fails
		hash = digest.Sum64()
	}
	return hash, true
}

func cookieSource(config *routev3.RouteAction_HashPolicy_Cookie) func(*stream.Info, *[]string) (uint64, bool) {
	name, generate, attributes := config.GetName(), config.GetTtl() != nil, cookieAttributes(config)
	return func(info *stream.Info, setCookies *[]string) (uint64, bool) {
		value, _ := info.Request.Cookie(name)
		if value == "" && generate && setCookies != nil {
			value = fmt.Sprintf("%016x", xxhash.Sum64String(info.Peer.Remote.String()+info.Peer.Local.String()))
			*setCookies = append(*setCookies, name+`="`+value+`"`+attributes)
		}
		return xxhash.Sum64String(value), value != ""
	}
}

func cookieAttributes(config *routev3.RouteAction_HashPolicy_Cookie) string {
	var text []byte
	if seconds := config.GetTtl().GetSeconds(); seconds > 0 {
		text = strconv.AppendInt(append(text, "; Max-Age="...), seconds, 10)
	}
	if config.GetPath() != "" {
		text = append(text, "; Path="+config.GetPath()...)
	}
	for _, a := range config.GetAttributes() {
		if text = append(text, "; "+a.GetName()...); a.GetValue() != "" {
			text = append(text, "="+a.GetValue()...)
		}
	}
	return string(text) + "; HttpOnly"
}

// Of returns the request's hash, if any source has a value. Unless setCookies is nil, it receives the Set-Cookie values
// for cookies that were made up.
func (p HashPolicy) Of(info *stream.Info, setCookies *[]string) (hash uint64, found bool) {
	for _, source := range p {
		if value, ok := source.value(info, setCookies); ok {
			hash, found = bits.RotateLeft64(hash, 1)^value, true
		}
		if found && source.terminal {
			break
		}
	}
	return hash, found
}
