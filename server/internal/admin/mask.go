package admin

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

// mask is a FieldMask as a tree. A nil mask keeps everything.
type mask map[protoreflect.Name]mask

func parseMask(text string) mask {
	root := mask{}
	for path := range strings.SplitSeq(text, ",") {
		root.add(strings.TrimSpace(path))
	}
	return root
}

func (m mask) add(path string) {
	first, rest, deeper := strings.Cut(path, ".")
	name := protoreflect.Name(first)
	inner, known := m[name]
	switch {
	case !deeper:
		m[name] = nil
	case !known:
		m[name] = mask{}
		m[name].add(rest)
	case inner != nil:
		inner.add(rest)
	}
}

// trim clears what the mask does not name, also inside lists and Anys. It reports whether some path of the mask fits the
// message, as far as its fields are set.
func (m mask) trim(message protoreflect.Message) (fits bool) {
	if packed, ok := message.Interface().(*anypb.Any); ok {
		inner, err := packed.UnmarshalNew()
		if err != nil {
			return false
		}
		fits = m.trim(inner.ProtoReflect())
		return packed.MarshalFrom(inner) == nil && fits
	}
	for name := range m {
		field := message.Descriptor().Fields().ByName(name)
		fits = fits || field != nil && !message.Has(field)
	}
	for field, value := range message.Range {
		switch inner, named := m[field.Name()]; {
		case !named:
			message.Clear(field)
		case inner == nil || field.Message() == nil || field.IsMap():
			fits = true
		case field.IsList():
			for i := range value.List().Len() {
				fits = inner.trim(value.List().Get(i).Message()) || fits
			}
		default:
			fits = inner.trim(value.Message()) || fits
		}
	}
	return fits
}
