package redact

import (
	"bytes"

	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/protoyaml"
)

// Contains reports whether a resource holds an inline private key, password, token or other sensitive value, also
// inside Anys and TypedStructs. The name of a file, variable or SDS secret is not one. Where the type is not linked,
// only a private key in PEM can be recognised. What cannot be read counts as a secret.
func Contains(typeURL string, wire []byte) bool {
	return bytes.Contains(wire, []byte("PRIVATE KEY-----")) || inAny(typeURL, wire, 0)
}

func inAny(typeURL string, wire []byte, depth int) bool {
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(typeURL)
	return err == nil && inMessage(mt.Descriptor(), wire, false, depth)
}

func inTypedStruct(wire []byte, depth int) bool {
	var ts xdstypev3.TypedStruct // the udpa message has the same fields
	if proto.Unmarshal(wire, &ts) != nil {
		return true
	}
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(ts.GetTypeUrl())
	if err != nil {
		return false
	}
	m := mt.New().Interface()
	if protoyaml.FromStruct(ts.GetValue(), m) != nil {
		return true
	}
	wire, err = proto.Marshal(m)
	return err != nil || inMessage(mt.Descriptor(), wire, false, depth)
}

// inMessage searches a message, which is secret if it stands inside a sensitive field.
func inMessage(md protoreflect.MessageDescriptor, wire []byte, secret bool, depth int) bool {
	switch name := md.FullName(); {
	case depth > maxDepth:
		return true
	case name == "google.protobuf.Any":
		var a anypb.Any
		return proto.Unmarshal(wire, &a) != nil || secret && len(a.GetValue()) > 0 || inAny(a.GetTypeUrl(), a.GetValue(), depth+1)
	case isTypedStruct(name):
		return secret || inTypedStruct(wire, depth+1)
	case name == "google.protobuf.Struct" && !secret:
		return false
	}
	for fields := md.Fields(); len(wire) > 0; {
		number, typ, size := protowire.ConsumeField(wire)
		if size < 0 {
			return true
		}
		if fd := fields.ByNumber(number); fd != nil && typ == protowire.BytesType {
			_, _, n := protowire.ConsumeTag(wire)
			if body, _ := protowire.ConsumeBytes(wire[n:]); inField(fd, body, secret, depth) {
				return true
			}
		}
		wire = wire[size:]
	}
	return false
}

func inField(fd protoreflect.FieldDescriptor, body []byte, secret bool, depth int) bool {
	if secret && onlyNames(fd) {
		return false
	}
	secret = secret || sensitive(fd)
	if md := fd.Message(); md != nil {
		return len(body) > 0 && inMessage(md, body, secret, depth+1)
	}
	return secret
}

// onlyNames says whether a field inside a sensitive one tells where the secret is, rather than what.
func onlyNames(fd protoreflect.FieldDescriptor) bool {
	parent := fd.ContainingMessage()
	if parent.FullName() == "envoy.config.core.v3.DataSource" {
		return fd.Name() != "inline_bytes" && fd.Name() != "inline_string"
	}
	return fd.FullName() == headerName || parent.IsMapEntry() && fd.Name() == "key"
}
