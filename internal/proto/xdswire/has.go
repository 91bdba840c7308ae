package xdswire

import "google.golang.org/protobuf/encoding/protowire"

// Has reports whether a message has the field that a path of field numbers leads to, or cannot be read.
func Has(wire []byte, path ...protowire.Number) bool {
	for len(wire) > 0 {
		f, rest, ok := ReadField(wire)
		if !ok || f.Number == path[0] && (len(path) == 1 || Has(f.Value, path[1:]...)) {
			return true
		}
		wire = rest
	}
	return false
}
