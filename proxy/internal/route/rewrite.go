package route

import (
	"errors"
	"fmt"
	"net/http"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/proxy/stream"
)

func (l level) newPathRewrite(r config.Report, cfg *routev3.RouteAction, path pathMatch) func(*stream.Info) string {
	prefix, regex := cfg.GetPrefixRewrite(), match.Rewrite(cfg.GetRegexRewrite(), r.At("regex_rewrite"))
	rewrite := path.newRewrite(prefix, regex, l.table.ignoreParameters)
	if prefix != "" && regex != nil || rewrite != nil && cfg.GetPathRewrite() != "" {
		r.Fail("", errors.New("only one of prefix_rewrite, regex_rewrite and path_rewrite may be set"))
	}
	if rewrite != nil {
		return func(info *stream.Info) string { return rooted(rewrite(info.Head().Path)) }
	}
	if cfg.GetPathRewrite() == "" {
		return nil
	}
	format := stream.NewHeaderFormat(cfg.GetPathRewrite(), r.At("path_rewrite"))
	return func(info *stream.Info) string {
		rewritten := format.String(info)
		if rewritten == "" {
			return ""
		}
		_, query := urlpath.Split(info.Head().Path)
		return rooted(rewritten) + query
	}
}

func newHostRewrite(r config.Report, cfg *routev3.RouteAction) func(*stream.Info) string {
	switch s := cfg.GetHostRewriteSpecifier().(type) {
	case *routev3.RouteAction_HostRewriteLiteral:
		host := literalHost(r, s.HostRewriteLiteral)
		return func(*stream.Info) string { return host }
	case *routev3.RouteAction_HostRewriteHeader:
		name := match.NewName(s.HostRewriteHeader)
		return func(info *stream.Info) string { return info.Head().First(name) }
	case *routev3.RouteAction_HostRewritePathRegex:
		rewrite := match.Rewrite(s.HostRewritePathRegex, r.At("host_rewrite_path_regex"))
		return func(info *stream.Info) string {
			path, _ := urlpath.Split(info.Head().Path)
			return rewrite(path)
		}
	case *routev3.RouteAction_HostRewrite:
		return stream.NewHeaderFormat(s.HostRewrite, r.At("host_rewrite")).String
	}
	return nil
}

// literalHost rejects a host_rewrite_literal that no request could carry.
func literalHost(r config.Report, host string) string {
	if !httpguts.ValidHostHeader(host) {
		r.Fail("host_rewrite_literal", fmt.Errorf("%q is not a valid host", host))
	}
	return host
}

// Rewrite returns the authority and target that the request has upstream. Each is empty if the route leaves it.
func (f *Forward) Rewrite(t *Target, info *stream.Info) (host, path string) {
	host = t.host
	if host == "" && f.rewriteHost != nil {
		host = f.rewriteHost(info)
	}
	if f.rewritePath != nil && info.Request.Method != http.MethodConnect {
		path = f.rewritePath(info)
	}
	return host, path
}
