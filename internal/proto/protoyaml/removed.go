package protoyaml

import (
	"cmp"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// successors says what takes the place of fields that Envoy's API dropped after v2. A key is "Message.field", or the field
// alone if the answer is the same in every message.
var successors = map[string]string{
	"config":                          "typed_config",
	"tls_context":                     "transport_socket",
	"per_filter_config":               "typed_per_filter_config",
	"extension_protocol_options":      "typed_extension_protocol_options",
	"regex":                           "safe_regex",
	"regex_match":                     "string_match.safe_regex",
	"request_mirror_policy":           "request_mirror_policies",
	"auto_host_rewrite_header":        "host_rewrite_header",
	"verify_subject_alt_name":         "match_typed_subject_alt_names",
	"allow_origin":                    "allow_origin_string_match",
	"allow_origin_regex":              "allow_origin_string_match",
	"request_headers_for_tags":        "custom_tags",
	"operation_name":                  "the listener's traffic_direction",
	"use_http2":                       "codec_client_type",
	"build_version":                   "user_agent_build_version",
	"Cluster.hosts":                   "load_assignment",
	"Bootstrap.runtime":               "layered_runtime",
	"CorsPolicy.enabled":              "filter_enabled",
	"RequestMirrorPolicy.runtime_key": "runtime_fraction",
	"HttpHealthCheck.service_name":    "service_name_matcher",

	"drain_connections_on_host_removal":  "ignore_health_on_host_removal",
	"HttpConnectionManager.idle_timeout": "common_http_protocol_options.idle_timeout",
}

// removedField names the mend for a field that an earlier version of the message had. It returns "" for any other.
func removedField(md protoreflect.MessageDescriptor, key string) string {
	reserved := md.ReservedNames()
	for i := range reserved.Len() {
		name := string(reserved.Get(i))
		if fold(name) != fold(key) {
			continue
		}
		if successor := cmp.Or(successors[string(md.Name())+"."+name], successors[name]); successor != "" {
			return "it belongs to Envoy's v2 API, so use " + successor
		}
		return "it was removed from Envoy's API"
	}
	return ""
}
