// Package redact finds secrets in configuration, and keeps them out of dumps.
package redact

import (
	"sync"

	udpaannotations "github.com/cncf/xds/go/udpa/annotations"
	xdsannotations "github.com/cncf/xds/go/xds/annotations/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxDepth is the nesting of messages below which all is taken for a secret.
const maxDepth = 100

// sensitivity remembers the answer for each field descriptor, because reading options is slow.
var sensitivity sync.Map

// sensitive says whether all that is in a field is secret.
func sensitive(fd protoreflect.FieldDescriptor) bool {
	if v, ok := sensitivity.Load(fd); ok {
		return v.(bool)
	}
	v := unmarkedCredential(fd.FullName()) || proto.GetExtension(fd.Options(), udpaannotations.E_Sensitive).(bool) ||
		proto.GetExtension(fd.Options(), xdsannotations.E_Sensitive).(bool)
	sensitivity.Store(fd, v)
	return v
}

// unmarkedCredential lists the fields that hold tokens although Envoy's API does not mark them.
func unmarkedCredential(field protoreflect.FullName) bool {
	const call = "envoy.config.core.v3.GrpcService.GoogleGrpc.CallCredentials."
	switch field {
	case "envoy.config.core.v3.GrpcService.initial_metadata",
		call + "access_token", call + "google_refresh_token",
		call + "ServiceAccountJWTAccessCredentials.json_key", call + "GoogleIAMCredentials.authorization_token":
		return true
	}
	return false
}

// headerName is shown even inside a sensitive field.
const headerName = "envoy.config.core.v3.HeaderValue.key"

func isTypedStruct(name protoreflect.FullName) bool {
	return name == "xds.type.v3.TypedStruct" || name == "udpa.type.v1.TypedStruct"
}
