// Package credential recognises keys, passwords and tokens in configuration, whatever type holds them.
//
// A credential is known by its field (the API marks it, or its name says so), by the name that it is filed under (a
// header's, or a key in metadata), or by its form (a PEM key, a JWT, a password in a URL). Where the program does not link a type,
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

	"github.com/hearth/hearth/internal/proto/xdswire"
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
// In the xDS matcher API the field is a message, the input.
func NameField(md protoreflect.MessageDescriptor) protoreflect.FieldDescriptor {
	if hasInput(md) {
		return md.Fields().ByNumber(1)
	}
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

func hasInput(md protoreflect.MessageDescriptor) bool {
	name := md.FullName()
	return strings.HasSuffix(string(name), ".Matcher.MatcherList.Predicate.SinglePredicate") || strings.HasSuffix(string(name), ".Matcher.MatcherTree")
}

// inputName returns the header, query parameter or key that an encoded input reads: the first field of its typed_config's value.
func inputName(wire []byte) string {
	for _, number := range [...]protoreflect.FieldNumber{2, 2, 1} {
		var inner []byte
		for f, rest, ok := xdswire.ReadField(wire); ok; f, rest, ok = xdswire.ReadField(rest) {
			if f.Number == number {
				inner = f.Value
			}
		}
		wire = inner
	}
	return string(wire)
}

// UnderName says whether the texts of a message are credentials, given the value of its [NameField], encoded if that is a
// message. A cookie that is sent is one; a cookie that is matched only picks a route.
func UnderName(md protoreflect.MessageDescriptor, name string) bool {
	if hasInput(md) {
		name = inputName([]byte(name))
	}
	return secretName(name) || md.FullName() == core+"HeaderValue" && strings.EqualFold(name, "cookie")
}

// IsPattern says whether a message describes texts, and so is no credential under any name.
func IsPattern(md protoreflect.MessageDescriptor) bool { return md.Name() == "RegexMatcher" }

// IsMatchMap says whether a message is a matcher's map, whose keys are the texts that it matches.
func IsMatchMap(md protoreflect.MessageDescriptor) bool {
	return strings.HasSuffix(string(md.FullName()), ".MatcherTree.MatchMap")
}

const pemKey = "PRIVATE KEY-----"

var (
	urlPassword = regexp.MustCompile(`(://[^/@:\s]*:)[^/@\s]+@`)
	urlQuery    = regexp.MustCompile(`[?&][\w.-]+=[\w.~+/=-][\w.~+/=%-]*`)
	privateJWK  = regexp.MustCompile(`"[dk]"\s*:`)
	token       = regexp.MustCompile(`^((Bearer|Basic) [\w.~+/=-]{12,}|eyJ[\w-]+\.[\w-]+\.[\w-]+)$`)
	reference   = regexp.MustCompile(`%[A-Z_]{3,}(\([^)]*\))?(:\d+)?%`)
)

// MaskText hides what is a credential by its form alone. It returns any other text as it is.
func MaskText(text string) string {
	if strings.Contains(text, pemKey) || strings.Contains(text, `"kty"`) && privateJWK.MatchString(text) ||
		(strings.HasPrefix(text, "B") || strings.HasPrefix(text, "eyJ")) && token.MatchString(text) {
		return Mask
	}
	if strings.Contains(text, "@") {
		text = urlPassword.ReplaceAllString(text, "${1}"+Mask+"@")
	}
	if strings.Contains(text, "?") {
		text = urlQuery.ReplaceAllStringFunc(text, maskParameter)
	}
	return text
}

// maskParameter takes a match of urlQuery. A value without letters or digits, such as ".+", is part of a pattern.
func maskParameter(parameter string) string {
	if name, value, _ := strings.Cut(parameter, "="); secretName(name) && strings.Trim(value, ".+") != "" {
		return name + "=" + Mask
	}
	return parameter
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
