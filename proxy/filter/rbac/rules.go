package rbac

import (
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	templatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/match/uri_template/v3"
	mtlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/rbac/principals/mtls_authenticated/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/config/match/tree"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/proxy/expr"
	"github.com/hearth/hearth/proxy/stream"
)

// subject is what rules judge, with the parts that many of them read worked out once.
type subject struct {
	*stream.Info
	head *match.Head
	path string // empty for a connection, and for CONNECT
}

// rule is a compiled permission, principal or policy.
type rule = func(subject) bool

func always(subject) bool { return true }

func never(subject) bool { return false }

// compiler makes the engines of one filter.
type compiler struct {
	env  expr.Env
	http bool
}

func each[M any](list []M, r config.Report, field string, compile func(M, config.Report) rule) []rule {
	rules := make([]rule, len(list))
	for i, m := range list {
		rules[i] = compile(m, r.Index(field, i))
	}
	return rules
}

func (c compiler) policy(m *rbacv3.Policy, r config.Report) rule {
	parts := []rule{
		tree.Any(each(m.GetPermissions(), r, "permissions", c.permission)),
		tree.Any(each(m.GetPrincipals(), r, "principals", c.principal)),
	}
	condition, at := m.GetCondition(), r.At("condition")
	if condition == nil && m.GetCheckedCondition() != nil {
		condition, at = m.GetCheckedCondition().GetExpr(), r.At("checked_condition")
	}
	if m.GetCondition() != nil || m.GetCheckedCondition() != nil {
		program := c.env.Compile(condition, at)
		parts = append(parts, func(s subject) bool { return program.Holds(s.Info) })
	}
	return tree.All(parts)
}

func (c compiler) permission(m *rbacv3.Permission, r config.Report) rule {
	switch p := m.GetRule().(type) {
	case *rbacv3.Permission_Any:
		return always
	case *rbacv3.Permission_AndRules:
		return tree.All(each(p.AndRules.GetRules(), r, "and_rules.rules", c.permission))
	case *rbacv3.Permission_OrRules:
		return tree.Any(each(p.OrRules.GetRules(), r, "or_rules.rules", c.permission))
	case *rbacv3.Permission_NotRule:
		return tree.Not(c.permission(p.NotRule, r.At("not_rule")))
	case *rbacv3.Permission_Header:
		return c.header(p.Header, r.At("header"))
	case *rbacv3.Permission_UrlPath:
		return path(match.NewString(p.UrlPath.GetPath(), r.At("url_path.path")))
	case *rbacv3.Permission_UriTemplate:
		return template(p.UriTemplate, r.At("uri_template"))
	case *rbacv3.Permission_DestinationIp:
		return address(r.At("destination_ip").CIDR(p.DestinationIp), func(s subject) netip.AddrPort { return s.Peer.Local })
	case *rbacv3.Permission_DestinationPort:
		return ports(int64(p.DestinationPort), int64(p.DestinationPort)+1, r.At("destination_port"))
	case *rbacv3.Permission_DestinationPortRange:
		return ports(int64(p.DestinationPortRange.GetStart()), int64(p.DestinationPortRange.GetEnd()), r.At("destination_port_range"))
	case *rbacv3.Permission_RequestedServerName:
		name := match.NewString(p.RequestedServerName, r.At("requested_server_name"))
		return func(s subject) bool { return name.Match(s.Peer.ServerName) }
	case *rbacv3.Permission_Metadata:
		return dynamicMetadata(p.Metadata, r.At("metadata"))
	case *rbacv3.Permission_SourcedMetadata:
		return sourcedMetadata(p.SourcedMetadata, r.At("sourced_metadata"))
	}
	return never // the rules for fields have reported it
}

func (c compiler) principal(m *rbacv3.Principal, r config.Report) rule {
	switch p := m.GetIdentifier().(type) {
	case *rbacv3.Principal_Any:
		return always
	case *rbacv3.Principal_AndIds:
		return tree.All(each(p.AndIds.GetIds(), r, "and_ids.ids", c.principal))
	case *rbacv3.Principal_OrIds:
		return tree.Any(each(p.OrIds.GetIds(), r, "or_ids.ids", c.principal))
	case *rbacv3.Principal_NotId:
		return tree.Not(c.principal(p.NotId, r.At("not_id")))
	case *rbacv3.Principal_Authenticated_:
		return authenticated(p.Authenticated.GetPrincipalName(), r.At("authenticated.principal_name"))
	case *rbacv3.Principal_Custom:
		return validated(p.Custom, r.At("custom"))
	case *rbacv3.Principal_DirectRemoteIp:
		return address(r.At("direct_remote_ip").CIDR(p.DirectRemoteIp), func(s subject) netip.AddrPort { return s.Peer.DirectRemote })
	case *rbacv3.Principal_SourceIp: // which honours the PROXY protocol, but not x-forwarded-for
		return address(r.At("source_ip").CIDR(p.SourceIp), func(s subject) netip.AddrPort { return s.Peer.Remote })
	case *rbacv3.Principal_RemoteIp:
		return address(r.At("remote_ip").CIDR(p.RemoteIp), func(s subject) netip.AddrPort { return s.Client })
	case *rbacv3.Principal_Header:
		return c.header(p.Header, r.At("header"))
	case *rbacv3.Principal_UrlPath:
		return path(match.NewString(p.UrlPath.GetPath(), r.At("url_path.path")))
	case *rbacv3.Principal_Metadata:
		return dynamicMetadata(p.Metadata, r.At("metadata"))
	case *rbacv3.Principal_SourcedMetadata:
		return sourcedMetadata(p.SourcedMetadata, r.At("sourced_metadata"))
	case *rbacv3.Principal_FilterState:
		state := match.NewFilterState(p.FilterState, r.At("filter_state"))
		return func(s subject) bool { return state.Match(s.FilterState(state.Key)) }
	}
	return never // the rules for fields have reported it
}

func (c compiler) header(m *routev3.HeaderMatcher, r config.Report) rule {
	if !c.http {
		r.Invalid("", "a network filter cannot match headers")
	}
	h := match.NewHeader(m, r)
	return func(s subject) bool { return h.Match(s.head) }
}

func path(m match.String) rule {
	return func(s subject) bool { return s.path != "" && m.Match(s.path) }
}

// extension reads an extension of which Hearth has one type.
func extension(m *corev3.TypedExtensionConfig, into proto.Message, r config.Report) bool {
	if typ := config.TypeName(m.GetTypedConfig()); typ != proto.MessageName(into) {
		r.UnsupportedExtension("", m.GetName(), typ)
		return false
	}
	return r.At("typed_config").Unpack(m.GetTypedConfig(), into)
}

func template(m *corev3.TypedExtensionConfig, r config.Report) rule {
	cfg := new(templatev3.UriTemplateMatchConfig)
	if !extension(m, cfg, r) {
		return never
	}
	return path(match.NewTemplate(cfg.GetPathTemplate(), r.At("typed_config.path_template")))
}

func address(within netip.Prefix, of func(subject) netip.AddrPort) rule {
	return func(s subject) bool { return within.Contains(of(s).Addr().Unmap().WithZone("")) }
}

func ports(start, end int64, r config.Report) rule {
	if start < 0 || start >= end || end > 1<<16 {
		r.Invalid("", "want 0 <= start < end <= 65536; got %d and %d", start, end)
	}
	return func(s subject) bool {
		port := int64(s.Peer.Local.Port())
		return s.Peer.Local.IsValid() && start <= port && port < end
	}
}

func dynamicMetadata(m *matcherv3.MetadataMatcher, r config.Report) rule {
	metadata := match.NewMetadata(m, r)
	return func(s subject) bool { return metadata.Match(s.Metadata) }
}

func sourcedMetadata(m *rbacv3.SourcedMetadata, r config.Report) rule {
	r = r.At("metadata_matcher")
	if m.GetMetadataSource() != rbacv3.MetadataSource_ROUTE {
		return dynamicMetadata(m.GetMetadataMatcher(), r)
	}
	metadata := match.NewMetadata(m.GetMetadataMatcher(), r)
	return func(s subject) bool { return s.Route != nil && metadata.Match(s.Route.Metadata.GetFilterMetadata()) }
}

// authenticated trusts the listener's checks, as Envoy does: without a name it matches every client that uses TLS.
func authenticated(m *matcherv3.StringMatcher, r config.Report) rule {
	if m == nil {
		return func(s subject) bool { return s.Peer.TLS != nil }
	}
	matches := match.NewString(m, r).Match
	return func(s subject) bool {
		names := s.Peer.Names()
		return s.Peer.TLS != nil && (slices.ContainsFunc(names.URIs, matches) || slices.ContainsFunc(names.DNS, matches) || matches(names.Subject))
	}
}

// validated is the principal mtls_authenticated, which needs a certificate that has passed validation.
func validated(m *corev3.TypedExtensionConfig, r config.Report) rule {
	cfg := new(mtlsv3.Config)
	switch {
	case !extension(m, cfg, r):
		return never
	case cfg.GetSanMatcher() != nil:
		san := secret.NewSAN(cfg.GetSanMatcher(), r.At("typed_config.san_matcher"))
		return func(s subject) bool { return s.Peer.Validated() && san.Matches(s.Peer.ClientCertificate()) }
	case !cfg.GetAnyValidatedClientCertificate():
		r.Invalid("typed_config", "san_matcher or any_validated_client_certificate is required")
	}
	return func(s subject) bool { return s.Peer.Validated() }
}
