package router

import (
	"net/http"
	"strconv"
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/proxy/internal/urlpath"
)

// rejectFragment is the runtime key that, if false, has a fragment cut off and not refused.
const rejectFragment = "envoy.reloadable_features.http_reject_path_with_fragment"

// targetRules say how a request's host and path are normalised.
type targetRules struct {
	runtime                              *config.Runtime
	normalize, mergeSlashes              bool
	escapedSlashes                       hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction
	stripAnyPort, stripOwnPort, stripDot bool
}

func newTargetRules(r config.Report, cfg *hcmv3.HttpConnectionManager) targetRules {
	t := targetRules{
		runtime:   r.Runtime(),
		normalize: cfg.GetNormalizePath().GetValue(), mergeSlashes: cfg.GetMergeSlashes(),
		escapedSlashes: cfg.GetPathWithEscapedSlashesAction(),
		stripAnyPort:   cfg.GetStripAnyHostPort(), stripOwnPort: cfg.GetStripMatchingHostPort(), stripDot: cfg.GetStripTrailingHostDot(),
	}
	if _, known := hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction_name[int32(t.escapedSlashes)]; !known {
		r.Unsupported("path_with_escaped_slashes_action", "action "+t.escapedSlashes.String())
	}
	return t
}

// normalize brings the request's host and path into the form in which they are matched, and fills in its URL. It returns
// the reply that the request gets instead, or nil.
func (x *Exchange) normalize() *filter.Reply {
	rules, req := &x.rt.target, x.Request
	if rules.stripDot || rules.stripAnyPort || rules.stripOwnPort {
		x.normalizeHost()
	}
	if !strings.HasPrefix(req.RequestURI, "/") {
		x.url.Opaque = req.RequestURI
		return nil
	}
	target, _, fragment := strings.Cut(req.RequestURI, "#")
	httpio.SetTarget(req, target)

	given, query := urlpath.Split(target)
	path, redirect, ok := given, false, !fragment || !rules.runtime.Bool(rejectFragment, true)
	if action := rules.escapedSlashes; ok && action > hcmv3.HttpConnectionManager_KEEP_UNCHANGED {
		path = urlpath.UnescapeSlashes(path)
		redirect = path != given && action == hcmv3.HttpConnectionManager_UNESCAPE_AND_REDIRECT
		ok = path == given || action != hcmv3.HttpConnectionManager_REJECT_REQUEST
	}
	if ok && rules.normalize {
		path, ok = urlpath.Normalize(path)
	}
	if rules.mergeSlashes {
		path = urlpath.MergeSlashes(path)
	}
	switch {
	case !ok || redirect && x.Head().IsGRPC():
		x.rt.stats.badPaths.Add(1)
		return Refusal(http.StatusBadRequest, "path_normalization_failed")
	case redirect:
		x.rt.stats.redirectedPaths.Add(1)
		// With a second slash, a browser would take the location for another site.
		header := http.Header{"Location": {"/" + strings.TrimLeft(path, `/\`) + query}}
		return &filter.Reply{Status: http.StatusTemporaryRedirect, Header: header, Details: "path_normalization_failed"}
	case path != given:
		httpio.SetTarget(req, path+query)
	}
	return nil
}

func (x *Exchange) normalizeHost() {
	rules, req := &x.rt.target, x.Request
	host, port := route.SplitPort(req.Host)
	suffix := req.Host[len(host):]
	if n, err := strconv.ParseUint(port, 10, 16); err == nil && (rules.stripAnyPort || rules.stripOwnPort && uint16(n) == x.Peer.Local.Port()) {
		if req.Method == http.MethodConnect { // whose next hop needs it
			x.port = suffix
		}
		suffix = ""
	}
	if rules.stripDot {
		host = strings.TrimSuffix(host, ".")
	}
	req.Host = host + suffix
}
