package credential

import (
	"bytes"
	"strings"

	udpatypev1 "github.com/cncf/xds/go/udpa/type/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/xdswire"
)

// Find says where a resource may hold a credential inline, also inside Anys and TypedStructs, or returns "". The name of a
// file, variable or SDS secret is not one. What cannot be read may be.
func Find(typeURL string, wire []byte) (where string) {
	if bytes.Contains(wire, []byte(pemKey)) {
		return "a private key in PEM"
	}
	return inAny(typeURL, wire, 0)
}

func inAny(typeURL string, wire []byte, depth int) string {
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(typeURL)
	switch name := messageName(typeURL); {
	case name == "xds.type.v3.TypedStruct": // whose own package need not be linked
		return inTypedStruct(wire, depth)
	case err == nil:
		return inMessage(mt.Descriptor(), wire, Open, depth)
	case onlyNumbers(wire):
		return ""
	}
	return inUnlinked(typeURL)
}

func messageName(typeURL string) string { return typeURL[strings.LastIndexByte(typeURL, '/')+1:] }

func inUnlinked(typeURL string) string {
	if name := messageName(typeURL); !Harmless(name) {
		return "the type " + name + ", which this program does not link"
	}
	return ""
}

func onlyNumbers(wire []byte) bool {
	for len(wire) > 0 {
		_, typ, size := protowire.ConsumeField(wire)
		if size < 0 || typ == protowire.BytesType || typ == protowire.StartGroupType {
			return false
		}
		wire = wire[size:]
	}
	return true
}

func unreadable(what string) string { return "a " + what + " that cannot be read" }

func inTypedStruct(wire []byte, depth int) string {
	var ts udpatypev1.TypedStruct // the xds message has the same fields
	if proto.Unmarshal(wire, &ts) != nil {
		return unreadable("TypedStruct")
	}
	if len(ts.GetValue().GetFields()) == 0 {
		return ""
	}
	var m proto.Message = ts.GetValue() // a harmless type that is not linked is searched like metadata
	mt, err := protoregistry.GlobalTypes.FindMessageByURL(ts.GetTypeUrl())
	if err == nil {
		m = mt.New().Interface()
	} else if where := inUnlinked(ts.GetTypeUrl()); where != "" {
		return where
	}
	text, err := protojson.Marshal(ts.GetValue())
	if err == nil {
		err = protojson.Unmarshal(text, m)
	}
	if err == nil {
		wire, err = proto.Marshal(m)
	}
	if err != nil {
		return unreadable(messageName(ts.GetTypeUrl()))
	}
	return inMessage(m.ProtoReflect().Descriptor(), wire, Open, depth+1)
}

func inMessage(md protoreflect.MessageDescriptor, wire []byte, in Scope, depth int) string {
	name := md.FullName()
	switch {
	case depth > MaxDepth:
		return unreadable(string(name))
	case name == "google.protobuf.Any":
		var a anypb.Any
		if proto.Unmarshal(wire, &a) != nil || in != Open && len(a.GetValue()) > 0 {
			return unreadable(string(name))
		}
		return inAny(a.GetTypeUrl(), a.GetValue(), depth+1)
	case in == Open && (name == "xds.type.v3.TypedStruct" || name == "udpa.type.v1.TypedStruct"):
		return inTypedStruct(wire, depth+1)
	case in == Texts && IsPattern(md):
		in = Open
	case in == Texts && IsMatchMap(md):
		return string(name)
	}
	nameField := NameField(md)
	if nameField != nil && in == Open {
		if key, _ := xdswire.Name(wire); UnderName(md, string(key)) {
			in = Texts
		}
	}
	for fields := md.Fields(); len(wire) > 0; {
		f, rest, ok := xdswire.ReadField(wire)
		if !ok {
			return unreadable(string(name))
		}
		var where string
		switch fd := fields.ByNumber(f.Number); {
		case fd == nil || !f.Delimited:
		case fd != nameField:
			where = inValue(fd, f.Value, in, depth)
		case fd.Message() != nil:
			where = inValue(fd, f.Value, Open, depth)
		}
		if where != "" {
			return where
		}
		wire = rest
	}
	return ""
}

func inValue(fd protoreflect.FieldDescriptor, body []byte, in Scope, depth int) string {
	if len(body) == 0 || in != Open && onlyNames(fd) {
		return ""
	}
	marked := InField(fd)
	if marked {
		in = All
	}
	if md := fd.Message(); md != nil {
		where := inMessage(md, body, in, depth+1)
		if marked && where != "" {
			return string(fd.FullName())
		}
		return where
	}
	if text := string(body); in != Open && !onlyRefers(text) || MaskText(text) != text {
		return string(fd.FullName())
	}
	return ""
}

// onlyNames says whether a field inside a secret one tells where the credential is, rather than what.
func onlyNames(fd protoreflect.FieldDescriptor) bool {
	parent := fd.ContainingMessage()
	if parent.FullName() == core+"DataSource" {
		return fd.Name() != "inline_bytes" && fd.Name() != "inline_string"
	}
	return parent.IsMapEntry() && fd.Name() == "key"
}
