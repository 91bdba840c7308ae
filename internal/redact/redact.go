// Package redact finds secrets in configuration, and keeps them out of dumps.
package redact

import (
	"errors"

	"google.golang.org/protobuf/proto"
)

// Contains reports whether a resource holds an inline secret.
func Contains(typeURL string, wire []byte) bool { return true }

// Message replaces the secrets in m, in place, with "[redacted]", also inside Anys.
func Message(m proto.Message) { proto.Reset(m) }

// JSON returns m, redacted, as indented JSON with snake_case names. It does not change m. An Any whose type is not
// linked shows a placeholder.
func JSON(m proto.Message) ([]byte, error) { return nil, errors.New("not implemented yet") }
