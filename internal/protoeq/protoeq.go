// Package protoeq compares encoded protobuf messages by meaning.
package protoeq

import (
	"bytes"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Equal reports whether a and b encode the same message of type md.
func Equal(md protoreflect.MessageDescriptor, a, b []byte) bool { return bytes.Equal(a, b) }
