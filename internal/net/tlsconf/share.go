package tlsconf

import (
	"crypto/sha256"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"
	"weak"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/proto/xdswire"
)

// Builder builds upstream sockets. The TLS contexts of a mesh differ only in their SNI and SAN matchers, so it parses
// the rest once and shares it for as long as a socket uses it.
//
// The zero value is ready, and safe for concurrent use. A nil Builder shares nothing.
type Builder struct {
	mu      sync.Mutex
	clients map[[sha256.Size]byte]weak.Pointer[client] // by a hash of the encoding, which may hold a private key
	sweepAt int                                        // the size at which dead entries are removed
}

func (b *Builder) client(wire []byte, r config.Report) *client {
	key := sha256.Sum256(wire)
	c := b.find(key)
	if c == nil || !c.filesPresent() {
		c = newClient(wire, r.Fork())
		if !c.rejected {
			b.keep(key, c)
		}
	}
	r.Merge(c.findings)
	return c
}

func (c *client) filesPresent() bool {
	return c.validation.FilesPresent() && !slices.ContainsFunc(c.certs, func(c *secret.Certificate) bool { return !c.FilesPresent() })
}

func (b *Builder) find(key [sha256.Size]byte) *client {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clients[key].Value()
}

func (b *Builder) keep(key [sha256.Size]byte, c *client) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.clients == nil {
		b.clients = map[[sha256.Size]byte]weak.Pointer[client]{}
	}
	if len(b.clients) >= b.sweepAt {
		maps.DeleteFunc(b.clients, func(_ [sha256.Size]byte, p weak.Pointer[client]) bool { return p.Value() == nil })
		b.sweepAt = 2*len(b.clients) + 16
	}
	b.clients[key] = weak.Make(c)
}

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
			o.sans = append(o.sans, field...)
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
