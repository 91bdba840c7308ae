// Package basicauth is Envoy's basic_auth filter, which checks a user name and password against an htpasswd file.
package basicauth

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	basicv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/basic_auth/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/challenge"
)

const (
	apiPackage = "envoy.extensions.filters.http.basic_auth.v3."
	maxFile    = 4 << 20
	scheme     = "Basic "
)

var fields = &config.Fields{Rules: []config.Rule{
	{Message: apiPackage + "BasicAuth", Works: "users forward_username_header authentication_header allow_missing emit_dynamic_metadata realm"},
	{Message: apiPackage + "BasicAuthPerRoute", Works: "users realm"},
}}

// Definition returns the filter.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(basicv3.BasicAuth)), Fields: fields, Denies: true, KeepsNothing: true, Build: build}
}

type basicAuth struct {
	users           users
	realm           string
	header, forward string
	allowMissing    bool
	namespace       string // of the metadata, if that is wanted
	allowed, denied *atomic.Uint64
}

// denial is why a request is refused.
type denial struct{ text, details string }

var (
	missing       = &denial{"Missing username and password.", "no_credential_for_basic_auth"}
	wrongScheme   = &denial{"Expected 'Basic' authentication scheme.", "invalid_scheme_for_basic_auth"}
	malformed     = &denial{"Invalid basic credential format.", "invalid_format_for_basic_auth"}
	wrongPassword = &denial{"Invalid username/password combination.", "invalid_credential_for_basic_auth"}
)

func build(ctx *filter.Context, typed *anypb.Any) *filter.Filter {
	r, cfg := ctx.Report, new(basicv3.BasicAuth)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	b := &basicAuth{
		users: readUsers(cfg.GetUsers(), r), realm: cfg.GetRealm(), allowMissing: cfg.GetAllowMissing(),
		header:  http.CanonicalHeaderKey(cmp.Or(cfg.GetAuthenticationHeader(), "authorization")),
		forward: http.CanonicalHeaderKey(cfg.GetForwardUsernameHeader()),
		allowed: ctx.Counter("http", ctx.StatPrefix, "basic_auth.allowed"), denied: ctx.Counter("http", ctx.StatPrefix, "basic_auth.denied"),
	}
	if cfg.GetEmitDynamicMetadata() {
		b.namespace = ctx.Name
	}
	return &filter.Filter{Hooks: filter.Hooks{Request: b.request, Explain: b.explain}, PerRoute: b.perRoute}
}

func (b *basicAuth) perRoute(r config.Report, typed *anypb.Any, _ filter.Level) *filter.Filter {
	cfg := new(basicv3.BasicAuthPerRoute)
	if !r.Unpack(typed, cfg) {
		return nil
	}
	own := *b
	own.users, own.realm = readUsers(cfg.GetUsers(), r), cmp.Or(cfg.GetRealm(), b.realm)
	return &filter.Filter{Hooks: filter.Hooks{Request: own.request, Explain: own.explain}}
}

// readUsers returns nobody if there is no source, as in a filter that only its routes configure.
func readUsers(source *corev3.DataSource, r config.Report) users {
	if source == nil {
		return nil
	}
	data, _ := r.DataSource("users", source, maxFile)
	all, err := parseUsers(string(data))
	r.Fail("users", err)
	return all
}

func (b *basicAuth) request(x *filter.Exchange) *filter.Reply {
	h := x.Request.Header
	name, refused := b.users.authenticate(h[b.header])
	delete(h, b.forward)
	switch {
	case b.allowMissing && (refused == missing || refused == wrongScheme):
	case refused != nil:
		b.denied.Add(1)
		return &filter.Reply{
			Status: http.StatusUnauthorized, Body: "User authentication failed. " + refused.text, Details: refused.details,
			Header: challenge.Header("Basic", cmp.Or(b.realm, challenge.Realm(x.Head())), ""),
		}
	default:
		if b.forward != "" {
			h[b.forward] = []string{name}
		}
		if b.namespace != "" {
			x.SetMetadata(b.namespace, "username", structpb.NewStringValue(name))
		}
	}
	b.allowed.Add(1)
	return nil
}

func isBasic(line string) bool {
	return len(line) >= len(scheme) && strings.EqualFold(line[:len(scheme)], scheme)
}

// authenticate returns the user whom the lines of a header name.
func (u users) authenticate(lines []string) (string, *denial) {
	switch {
	case len(lines) == 0:
		return "", missing
	case !slices.ContainsFunc(lines, isBasic):
		return "", wrongScheme
	case len(lines) > 1: // the backend might believe another line than the one that was checked
		return "", malformed
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(lines[0][len(scheme):], "="))
	name, password, found := strings.Cut(string(decoded), ":")
	switch {
	case err != nil || !found:
		return "", malformed
	case !u.admit(name, password):
		return "", wrongPassword
	}
	return name, nil
}
