package config

import (
	"cmp"
	"strings"

	udpa "github.com/cncf/xds/go/udpa/annotations"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// oldNames has the names of extensions that Envoy gave up with its v2 API.
var oldNames = map[string]string{
	"envoy.buffer":                  "envoy.filters.http.buffer",
	"envoy.cors":                    "envoy.filters.http.cors",
	"envoy.ext_authz":               "envoy.filters.http.ext_authz or envoy.filters.network.ext_authz",
	"envoy.fault":                   "envoy.filters.http.fault",
	"envoy.grpc_web":                "envoy.filters.http.grpc_web",
	"envoy.gzip":                    "envoy.filters.http.compressor",
	"envoy.health_check":            "envoy.filters.http.health_check",
	"envoy.rate_limit":              "envoy.filters.http.ratelimit",
	"envoy.router":                  "envoy.filters.http.router",
	"envoy.http_connection_manager": "envoy.filters.network.http_connection_manager",
	"envoy.tcp_proxy":               "envoy.filters.network.tcp_proxy",
	"envoy.listener.http_inspector": "envoy.filters.listener.http_inspector",
	"envoy.listener.original_dst":   "envoy.filters.listener.original_dst",
	"envoy.listener.proxy_protocol": "envoy.filters.listener.proxy_protocol",
	"envoy.listener.tls_inspector":  "envoy.filters.listener.tls_inspector",
	"envoy.file_access_log":         "envoy.access_loggers.file",
}

// UnsupportedExtension is [Report.Unsupported] for an extension, whose type may be empty. If the name or the type is
// misspelt or from Envoy's v2 API, the finding says what to write.
func (r Report) UnsupportedExtension(field, name string, typ protoreflect.FullName) {
	const mostMends = 10 // each looks through all the types in the program
	feature := name
	if typ != "" {
		feature += " (" + string(typ) + ")"
	}
	if len(r.all.rejected) < mostMends {
		feature += mend(name, typ)
	}
	r.Unsupported(field, feature)
}

func mend(name string, typ protoreflect.FullName) string {
	if typ == "" {
		if current, old := oldNames[name]; old {
			return "; that name is from Envoy's v2 API, so use " + current + " with its typed_config"
		}
		return ""
	}
	if _, err := protoregistry.GlobalTypes.FindMessageByName(typ); err == nil && !isV2(typ) {
		return ""
	}
	var successor, alike protoreflect.FullName
	protoregistry.GlobalTypes.RangeMessages(func(mt protoreflect.MessageType) bool {
		switch md := mt.Descriptor(); {
		case isV2(md.FullName()):
		case isV2(typ):
			versioning, _ := proto.GetExtension(md.Options(), udpa.E_Versioning).(*udpa.VersioningAnnotation)
			if versioning.GetPreviousMessageType() == string(typ) {
				successor = md.FullName()
			}
		case protoyaml.IsSlipFor(string(typ), string(md.FullName())):
			alike = min(cmp.Or(alike, md.FullName()), md.FullName()) // the registry has no order
		}
		return successor == ""
	})
	switch {
	case isV2(typ):
		return "; that type is from Envoy's v2 API, so use " + string(cmp.Or(successor, "its successor in v3"))
	case alike != "":
		return "; did you mean " + string(alike) + "?"
	}
	return ""
}

func isV2(typ protoreflect.FullName) bool {
	return strings.HasPrefix(string(typ), "envoy.") && strings.HasPrefix(string(typ.Parent().Name()), "v2")
}
