package route

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/internal/urlpath"
	"github.com/hearth/hearth/proxy/stream"
)

// Redirect sends the client elsewhere.
type Redirect struct {
	Status int

	scheme, host, port, path string // empty keeps the request's
	rewrite                  func(target string) string
	format                   *stream.Format // path_rewrite
	stripQuery, keepPort     bool
}

var redirectStatus = map[routev3.RedirectAction_RedirectResponseCode]int{
	routev3.RedirectAction_MOVED_PERMANENTLY:  http.StatusMovedPermanently,
	routev3.RedirectAction_FOUND:              http.StatusFound,
	routev3.RedirectAction_SEE_OTHER:          http.StatusSeeOther,
	routev3.RedirectAction_TEMPORARY_REDIRECT: http.StatusTemporaryRedirect,
	routev3.RedirectAction_PERMANENT_REDIRECT: http.StatusPermanentRedirect,
}

func (l level) newRedirect(r config.Report, cfg *routev3.RedirectAction, path pathMatch) *Redirect {
	d := &Redirect{
		Status: redirectStatus[cfg.GetResponseCode()],
		scheme: cfg.GetSchemeRedirect(), host: cfg.GetHostRedirect(), path: cfg.GetPathRedirect(),
		rewrite:    path.newRewrite(cfg.GetPrefixRewrite(), match.Rewrite(cfg.GetRegexRewrite(), r.At("regex_rewrite")), l.table.ignoreParameters),
		stripQuery: cfg.GetStripQuery(),
	}
	if !httpguts.ValidHeaderFieldValue(d.scheme) {
		r.Fail("scheme_redirect", fmt.Errorf("%q has a control character", d.scheme))
	}
	if text := cfg.GetPathRewrite(); text != "" {
		d.format = new(stream.NewHeaderFormat(text, r.At("path_rewrite")))
	}
	if cfg.GetHttpsRedirect() {
		d.scheme = "https"
	}
	if port := cfg.GetPortRedirect(); port > 65535 {
		r.Fail("port_redirect", fmt.Errorf("%d is not a port", port))
	} else if port != 0 {
		d.port = strconv.Itoa(int(port))
	}
	return d
}

// Location returns where the request is sent.
func (d *Redirect) Location(info *stream.Info) string {
	req := info.Head()
	scheme, authority := cmp.Or(d.scheme, req.Scheme), d.host
	if authority == "" {
		authority = req.Host
		host, port := SplitPort(authority)
		defaultPort := req.Scheme == "http" && port == "80" || req.Scheme == "https" && port == "443"
		if d.port != "" || defaultPort && scheme != req.Scheme && !d.keepPort {
			authority = host
		}
	}
	if d.port != "" {
		authority += ":" + d.port
	}

	target := req.Path
	if d.rewrite != nil {
		target = d.rewrite(target)
	}
	path, query := urlpath.Split(target)
	replaced := d.path
	if d.format != nil {
		replaced = d.format.String(info)
	}
	if d.stripQuery || strings.Contains(replaced, "?") {
		query = ""
	}
	return scheme + "://" + authority + rooted(cmp.Or(replaced, path)) + query
}
