package route

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/internal/chain"
	"github.com/hearth/hearth/proxy/stream"
)

// word draws from few letters, so that names often overlap.
func word(r *rand.Rand, letters string, longest int) string {
	b := make([]byte, r.IntN(longest+1))
	for i := range b {
		b[i] = letters[r.IntN(len(letters))]
	}
	return string(b)
}

func randomTable(r *rand.Rand) *routev3.RouteConfiguration {
	cfg := &routev3.RouteConfiguration{IgnorePortInHostMatching: r.IntN(2) == 0}
	var taken []string
	for h := range 8 {
		domain := fmt.Sprintf([]string{"%s", "*%s", "%s*"}[r.IntN(3)], word(r, "aAb.", 3))
		if slices.Contains(taken, strings.ToLower(domain)) {
			continue
		}
		taken = append(taken, strings.ToLower(domain))
		host := &routev3.VirtualHost{Domains: []string{domain}}
		for i := range r.IntN([]int{8, 3 * minIndexed}[h%2]) {
			host.Routes = append(host.Routes, &routev3.Route{Name: fmt.Sprint(h, "/", i), Match: randomMatch(r)})
		}
		cfg.VirtualHosts = append(cfg.VirtualHosts, host)
	}
	return cfg
}

func randomMatch(r *rand.Rand) *routev3.RouteMatch {
	m, path := &routev3.RouteMatch{CaseSensitive: wrapperspb.Bool(r.IntN(2) == 0)}, "/"+word(r, "aAb/", 2)
	switch r.IntN(4) {
	case 0:
		m.PathSpecifier = &routev3.RouteMatch_Prefix{Prefix: path}
	case 1:
		m.PathSpecifier = &routev3.RouteMatch_Path{Path: path}
	case 2:
		m.PathSpecifier = &routev3.RouteMatch_PathSeparatedPrefix{PathSeparatedPrefix: path}
	default:
		m.PathSpecifier = &routev3.RouteMatch_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: path + "+|/b."}}
	}
	if r.IntN(4) == 0 {
		m.Headers = []*routev3.HeaderMatcher{{Name: "x-flag", InvertMatch: r.IntN(2) == 0}}
	}
	if r.IntN(4) == 0 {
		m.QueryParameters = []*routev3.QueryParameterMatcher{{Name: "a"}}
	}
	return m
}

// modelMatch ranks every domain and tries every route, in the words of Envoy's documentation.
func modelMatch(cfg *routev3.RouteConfiguration, req *match.Head) string {
	name := strings.ToLower(req.Host)
	if cfg.GetIgnorePortInHostMatching() {
		name = regexp.MustCompile(`:[^:\]]*$`).ReplaceAllString(name, "")
	}
	var best *routev3.VirtualHost
	bestRank := 0
	for _, host := range cfg.GetVirtualHosts() {
		domain, rank := strings.ToLower(host.GetDomains()[0]), 0
		switch fixed := strings.Trim(domain, "*"); {
		case domain == "*":
			rank = 1
		case domain == fixed && name == domain:
			rank = 300
		case domain == "*"+fixed && strings.HasSuffix(name, fixed) && name != fixed:
			rank = 200 + len(fixed)
		case domain == fixed+"*" && strings.HasPrefix(name, fixed) && name != fixed:
			rank = 100 + len(fixed)
		}
		if rank > bestRank {
			best, bestRank = host, rank
		}
	}
	for _, route := range best.GetRoutes() {
		if modelRoute(route.GetMatch(), req) {
			return route.GetName()
		}
	}
	return ""
}

func modelRoute(m *routev3.RouteMatch, req *match.Head) bool {
	path, query, _ := strings.Cut(req.Path, "?")
	if len(m.GetHeaders()) > 0 && (req.Header["X-Flag"] != nil) == m.GetHeaders()[0].GetInvertMatch() {
		return false
	}
	if len(m.GetQueryParameters()) > 0 && !strings.Contains("&"+query+"&", "&a&") && !strings.Contains("&"+query, "&a=") {
		return false
	}
	if m.GetSafeRegex() != nil {
		return regexp.MustCompile("^(" + m.GetSafeRegex().GetRegex() + ")$").MatchString(path)
	}
	text := m.GetPrefix() + m.GetPath() + m.GetPathSeparatedPrefix()
	if !m.GetCaseSensitive().GetValue() {
		path, text = strings.ToLower(path), strings.ToLower(text)
	}
	return path == text || m.GetPrefix() != "" && strings.HasPrefix(path, text) || m.GetPathSeparatedPrefix() != "" && strings.HasPrefix(path, text+"/")
}

// compareWithModel reports whether a route matched.
func compareWithModel(t *testing.T, seed uint64, host, path string, flag bool) bool {
	cfg := randomTable(rand.New(rand.NewPCG(seed, 0)))
	req := &match.Head{Host: host, Path: "/" + path, Header: http.Header{}}
	if flag {
		req.Header.Set("X-Flag", "")
	}
	var got string
	table, _ := Compile(config.NewReport(), Env{Chain: new(chain.Chain)}, cfg)
	if route := table.Match(Query{Info: new(stream.Info), Head: req}); route != nil {
		got = route.Info.Name
	}
	if want := modelMatch(cfg, req); got != want {
		t.Fatalf("%+v matches %q, want %q, in %v", req, got, want, cfg)
	}
	return got != ""
}

func TestMatchAgreesWithModel(t *testing.T) {
	r, matched := rand.New(rand.NewPCG(1, 2)), 0
	for seed := range uint64(2000) {
		if compareWithModel(t, seed, word(r, "aAb.", 4)+word(r, ":", 1), word(r, "aAb/", 3)+word(r, "?a&=", 3), seed%2 == 0) {
			matched++
		}
	}
	if matched < 100 {
		t.Errorf("only %d requests matched a route", matched)
	}
}

func FuzzMatch(f *testing.F) {
	f.Add(uint64(1), "a.b:80", "a/b?a=1", true)
	f.Add(uint64(2), "[::1]", "A", false)
	f.Fuzz(func(t *testing.T, seed uint64, host, path string, flag bool) {
		compareWithModel(t, seed, host, path, flag)
	})
}

// BenchmarkMatch shows that a route's place among 10,000 hardly matters.
func BenchmarkMatch(b *testing.B) {
	host := &routev3.VirtualHost{Domains: []string{"*"}}
	for i := range 10_000 {
		m := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: fmt.Sprintf("/api/%d/", i)}}
		if i%2 == 1 {
			m.PathSpecifier = &routev3.RouteMatch_Path{Path: fmt.Sprintf("/api/%d/item", i)}
		}
		host.Routes = append(host.Routes, &routev3.Route{Match: m})
	}
	table, _ := Compile(config.NewReport(), Env{Chain: new(chain.Chain)}, &routev3.RouteConfiguration{VirtualHosts: []*routev3.VirtualHost{host}})
	for _, i := range []int{0, 9998, 9999} {
		b.Run(fmt.Sprint(i), func(b *testing.B) {
			q := Query{Info: new(stream.Info), Head: &match.Head{Path: fmt.Sprintf("/api/%d/item", i)}}
			for b.Loop() {
				if table.Match(q) != table.fallback.routes[i] {
					b.Fatal("another route matched")
				}
			}
		})
	}
}
