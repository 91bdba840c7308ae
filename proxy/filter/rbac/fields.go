package rbac

import (
	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/proxy/expr"
)

const rulesPackage = "envoy.config.rbac.v3."

var fields = &config.Fields{Include: []*config.Fields{expr.Fields, secret.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.filters.http.rbac.v3.RBAC",
		Works: "rules matcher shadow_rules shadow_matcher rules_stat_prefix shadow_rules_stat_prefix track_per_rule_stats"},
	{Message: "envoy.extensions.filters.http.rbac.v3.RBACPerRoute", Works: "rbac"},
	{Message: "envoy.extensions.filters.network.rbac.v3.RBAC",
		Works:  "rules matcher shadow_rules shadow_matcher stat_prefix shadow_rules_stat_prefix delay_deny",
		Partly: map[string]string{"enforcement_type": "a connection is judged once, since nothing that a rule can read changes later"}},
	{Message: rulesPackage + "RBAC", Works: "action policies", Ignored: "audit_logging_options"},
	{Message: rulesPackage + "Action", Works: "name action"},
	{Message: rulesPackage + "Policy", Works: "permissions principals condition checked_condition cel_config"},
	{Message: rulesPackage + "Permission",
		Works: `and_rules or_rules not_rule any header url_path uri_template destination_ip destination_port destination_port_range
			metadata sourced_metadata requested_server_name`},
	{Message: rulesPackage + "Permission.Set", Works: "rules"},
	{Message: rulesPackage + "Principal",
		Works: `and_ids or_ids not_id any authenticated source_ip direct_remote_ip remote_ip header url_path metadata sourced_metadata
			filter_state custom`},
	{Message: rulesPackage + "Principal.Set", Works: "ids"},
	{Message: rulesPackage + "Principal.Authenticated", Works: "principal_name"},
	{Message: rulesPackage + "SourcedMetadata", Works: "metadata_matcher metadata_source"},
	{Message: "envoy.type.matcher.v3.PathMatcher", Works: "path"},
	{Message: "envoy.extensions.path.match.uri_template.v3.UriTemplateMatchConfig", Works: "path_template"},
	{Message: "envoy.extensions.rbac.principals.mtls_authenticated.v3.Config", Works: "san_matcher any_validated_client_certificate"},
}}
