// Package credential recognises keys, passwords and tokens in configuration, whatever type holds them.
//
// A credential is known by its field (the API marks it, or its name says so), by the name that it is filed under (a
// header's, or a key in metadata), or by its form (a PEM key, a password in a URL). Where the program does not link a type,
// nothing can be ruled out.
package credential

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	udpaannotations "github.com/cncf/xds/go/udpa/annotations"
	xdsannotations "github.com/cncf/xds/go/xds/annotations/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// MaxDepth is the nesting of messages below which all is taken for a credential.
const MaxDepth = 100

// Mask stands in place of a credential.
const Mask = "[redacted]"

// Scope says how much of a message is secret, because of where it stands.
type Scope uint8

// The scopes.
const (
	Open  Scope = iota
	Texts       // see [UnderName]
	All         // see [InField]
)

const core = "envoy.config.core.v3."

// sensitivity remembers the answer for each field descriptor, because reading options is slow.
var sensitivity sync.Map

// InField says whether all that is in a field is secret.
func InField(fd protoreflect.FieldDescriptor) bool {
	if v, ok := sensitivity.Load(fd); ok {
		return v.(bool)
	}
	options, _ := fd.Options().(*descriptorpb.FieldOptions)
	text := fd.Kind() == protoreflect.StringKind || fd.Kind() == protoreflect.BytesKind ||
		fd.Message() != nil && slices.Contains([]protoreflect.Name{"DataSource", "StringValue", "BytesValue"}, fd.Message().Name())
	v := text && secretName(string(fd.Name())) || unmarked(fd.FullName()) || options.GetDebugRedact() ||
		proto.GetExtension(fd.Options(), udpaannotations.E_Sensitive).(bool) || proto.GetExtension(fd.Options(), xdsannotations.E_Sensitive).(bool)
	sensitivity.Store(fd, v)
	return v
}

// unmarked lists the fields that hold credentials although neither Envoy's API nor their names say so.
func unmarked(field protoreflect.FullName) bool {
	switch field {
	case core + "GrpcService.initial_metadata", core + "HttpService.request_headers_to_add",
		core + "GrpcService.GoogleGrpc.CallCredentials.ServiceAccountJWTAccessCredentials.json_key",
		"envoy.extensions.filters.http.ext_authz.v3.AuthorizationRequest.headers_to_add",
		"envoy.extensions.wasm.v3.EnvironmentVariables.key_values":
		return true
	}
	return false
}

var separators = strings.NewReplacer("-", "", "_", "", ".", "")

// secretName says whether the name of a field, header or key is that of a credential.
func secretName(name string) bool {
	name = separators.Replace(strings.ToLower(name))
	return slices.ContainsFunc([]string{
		"password", "passwd", "passphrase", "secret", "token", "jwt", "credential", "credentials", "authorization",
		"apikey", "appkey", "authkey", "accesskey", "licensekey", "privatekey", "secretkey", "signingkey", "subscriptionkey",
	}, func(end string) bool { return strings.HasSuffix(name, end) })
}

// NameField returns the field that says what the rest of a message is, or nil. Such a message is a header, a query
// parameter, a matcher of those, or an entry in a map of texts or free values. The name itself is never a credential.
func NameField(md protoreflect.MessageDescriptor) protoreflect.FieldDescriptor {
	switch md.FullName() {
	case core + "HeaderValue", core + "KeyValue", core + "KeyValuePair", core + "QueryParameter",
		"envoy.config.route.v3.HeaderMatcher", "envoy.config.route.v3.QueryParameterMatcher", "opentelemetry.proto.common.v1.KeyValue":
		return md.Fields().ByNumber(1)
	}
	if !md.IsMapEntry() || md.Fields().ByNumber(1).Kind() != protoreflect.StringKind {
		return nil
	}
	if value := md.Fields().ByNumber(2).Message(); value == nil || value.FullName() == "google.protobuf.Value" {
		return md.Fields().ByNumber(1)
	}
	return nil
}

// UnderName says whether the texts of a message are credentials, given the value of its [NameField]. A cookie that is sent
// is one; a cookie that is matched only picks a route.
func UnderName(md protoreflect.MessageDescriptor, name string) bool {
	return secretName(name) || md.FullName() == core+"HeaderValue" && strings.EqualFold(name, "cookie")
}

// IsPattern says whether a message describes texts, and so is no credential under any name.
func IsPattern(md protoreflect.MessageDescriptor) bool { return md.Name() == "RegexMatcher" }

const pemKey = "PRIVATE KEY-----"

var (
	urlPassword = regexp.MustCompile(`(://[^/@:\s]*:)[^/@\s]+@`)
	privateJWK  = regexp.MustCompile(`"[dk]"\s*:`)
	withScheme  = regexp.MustCompile(`^(Bearer|Basic) [\w.~+/=-]{12,}$`)
	reference   = regexp.MustCompile(`%[A-Z_]{3,}(\([^)]*\))?(:\d+)?%`)
)

// MaskText hides what is a credential by its form alone. It returns any other text as it is.
func MaskText(text string) string {
	switch {
	case strings.Contains(text, pemKey), strings.HasPrefix(text, "B") && withScheme.MatchString(text),
		strings.Contains(text, `"kty"`) && privateJWK.MatchString(text):
		return Mask
	case strings.Contains(text, "@"):
		return urlPassword.ReplaceAllString(text, "${1}"+Mask+"@")
	}
	return text
}

// onlyRefers says whether a text holds no more than a scheme and format commands, such as "Bearer %REQ(x-token)%".
func onlyRefers(text string) bool {
	rest := strings.TrimSpace(reference.ReplaceAllString(text, ""))
	return rest == "" || strings.EqualFold(rest, "Bearer") || strings.EqualFold(rest, "Basic")
}

// Harmless recognises the types that meshes send to every proxy, that a program need not link, and that have no field for a
// credential.
func Harmless(message string) bool {
	const ext = "envoy.extensions."
	return slices.ContainsFunc([]string{
		"stats.PluginConfig", "io.istio.", "istio.envoy.config.", "istio.workload.", "envoy.tcp.metadataexchange.",
		ext + "access_loggers.filters.", ext + "compression.", ext + "load_balancing_policies.", ext + "matching.common_inputs.",
		ext + "request_id.", ext + "retry.", ext + "filters.listener.", ext + "filters.http.compressor.", ext + "filters.http.grpc_stats.",
		ext + "filters.network.mongo_proxy.",
	}, func(prefix string) bool { return strings.HasPrefix(message, prefix) })
}
