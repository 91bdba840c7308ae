package config

import "google.golang.org/protobuf/reflect/protoreflect"

// coreRules covers the small messages that several kinds of resource share.
var coreRules = []rule{
	{message: "envoy.config.core.v3.Address", works: "socket_address pipe"},
	{message: "envoy.config.core.v3.SocketAddress", works: "address port_value ipv4_compat",
		partly: map[protoreflect.Name]string{"protocol": "TCP only"}},
	{message: "envoy.config.core.v3.Pipe", works: "path mode"},
	{message: "envoy.config.core.v3.CidrRange", works: "address_prefix prefix_len"},
	{message: "envoy.config.core.v3.Locality", works: "region zone sub_zone"},
	{message: "envoy.config.core.v3.Metadata", works: "filter_metadata typed_filter_metadata"},
	{message: "envoy.config.core.v3.DataSource", works: "filename inline_bytes inline_string environment_variable watched_directory"},
	{message: "envoy.config.core.v3.WatchedDirectory", works: "path"},
	{message: "envoy.config.core.v3.TypedExtensionConfig", works: "name typed_config"},
	{message: "envoy.config.core.v3.HeaderValue", works: "key value raw_value"},
	{message: "envoy.config.core.v3.HeaderValueOption", works: "header append append_action keep_empty_value"},
	{message: "envoy.config.core.v3.TcpKeepalive", works: "keepalive_probes keepalive_time keepalive_interval"},
	{message: "envoy.config.core.v3.BackoffStrategy", works: "base_interval max_interval"},
	{message: "envoy.config.core.v3.RuntimeDouble", works: "default_value", ignored: "runtime_key"},
	{message: "envoy.config.core.v3.RuntimeUInt32", works: "default_value", ignored: "runtime_key"},
	{message: "envoy.config.core.v3.RuntimeFractionalPercent", works: "default_value", ignored: "runtime_key"},
	{message: "envoy.type.v3.Percent", works: "value"},
	{message: "envoy.type.v3.FractionalPercent", works: "numerator denominator"},
	{message: "envoy.type.v3.Int64Range", works: "start end"},
	{message: "envoy.type.matcher.v3.StringMatcher", works: "exact prefix suffix safe_regex contains ignore_case"},
	{message: "envoy.type.matcher.v3.RegexMatcher", works: "regex google_re2"},
	{message: "envoy.type.matcher.v3.RegexMatcher.GoogleRE2", ignored: "max_program_size"},
	{message: "envoy.type.matcher.v3.RegexMatchAndSubstitute", works: "pattern substitution"},
}
