package tlsconf

import (
	"slices"
	"unicode/utf8"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3" // so that files and dumps can name it

	"github.com/hearth/hearth/internal/proto/xdswire"
)

// ownPart is what differs between the TLS contexts of a mesh.
type ownPart struct {
	sni       []byte
	sans      []byte // an encoded CertificateValidationContext that has only matchers
	sansField string // where that context is in the CommonTlsContext
	contexts  int    // how many members of the oneof validation_context_type were seen
}

// split divides an encoded UpstreamTlsContext into its own part and the rest. Anything unusual stays whole,
// for the ordinary decoder to judge.
func split(wire []byte) (shared []byte, own ownPart) {
	shared, ok := own.split(make([]byte, 0, len(wire)), wire)
	if !ok {
		return wire, ownPart{}
	}
	return shared, own
}

// split takes the own part of an encoded UpstreamTlsContext, and appends the rest to dst.
func (o *ownPart) split(dst, wire []byte) (_ []byte, ok bool) {
	dst, ok = o.copyRest(dst, wire, inUpstreamContext)
	return dst, ok && o.contexts <= 1 && len(o.sni) <= 255
}

// place names a message on the way to the matchers.
type place uint8

const (
	elsewhere place = iota
	inUpstreamContext
	inCommonContext
	inCombinedContext
	inValidationContext
)

func (o *ownPart) copyRest(dst, wire []byte, at place) (_ []byte, ok bool) {
	var f xdswire.Field
	for len(wire) > 0 {
		f, wire, ok = xdswire.ReadField(wire)
		if !ok || len(f.Whole) >= 1<<28 {
			return nil, false
		}
		number, field, body := f.Number, f.Whole, f.Value
		if !f.Delimited {
			dst = append(dst, field...)
			continue
		}

		inner := elsewhere
		switch {
		case at == inUpstreamContext && number == 2: // sni
			if !utf8.Valid(body) || slices.Contains(body, 0) {
				return nil, false
			}
			o.sni = body
			continue
		case at == inValidationContext && (number == 9 || number == 15): // the deprecated and the typed matchers
			if o.sans == nil { // most have one, which needs no copy
				o.sans = slices.Clip(field)
			} else {
				o.sans = append(o.sans, field...)
			}
			continue
		case at == inUpstreamContext && number == 1:
			inner = inCommonContext
		case at == inCommonContext && number == 3:
			inner, o.sansField = inValidationContext, inlineField
			o.contexts++
		case at == inCommonContext && number == 8:
			inner, o.sansField = inCombinedContext, combinedField
			o.contexts++
		case at == inCommonContext && (number == 7 || number == 10 || number == 12):
			o.contexts++
		case at == inCombinedContext && number == 1:
			inner = inValidationContext
		}
		if inner == elsewhere {
			dst = append(dst, field...)
			continue
		}
		// The new length is known only afterwards, so it goes into a varint that is padded to four bytes.
		dst = append(append(dst, f.Tag...), 0, 0, 0, 0)
		start := len(dst)
		dst, ok = o.copyRest(dst, body, inner)
		if !ok {
			return nil, false
		}
		n := len(dst) - start
		dst[start-4], dst[start-3], dst[start-2], dst[start-1] = byte(n)|0x80, byte(n>>7)|0x80, byte(n>>14)|0x80, byte(n>>21)
	}
	return dst, true
}
