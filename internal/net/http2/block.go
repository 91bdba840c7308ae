package http2

import (
	"encoding/binary"
	"math"
	"net/http"
	"strings"

	h2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hearth/hearth/internal/net/httpio"
)

// The pseudo-header fields, as bits.
const (
	hasMethod = 1 << iota
	hasScheme
	hasAuthority
	hasPath
	hasProtocol
	hasStatus
)

type pseudoFields struct {
	present                                           uint8
	method, scheme, authority, path, protocol, status string
}

// block decodes the header block that is arriving, and checks what holds for every kind of message. The reader owns it.
type block struct {
	options *Options
	request bool // or else a response
	decoder *hpack.Decoder
	table   tableSizes

	id      uint32
	end     bool   // it ends its stream
	partial []byte // the fragments so far, if there are several
	wire    int    // their size with frame headers

	pseudo       pseudoFields
	fields       []httpio.Field
	cookies      []string
	count, bytes int
	fault        *violation // the first; it concerns only the stream
}

// tableSizes is how large the peer has made its table of fields, and how large it may.
type tableSizes struct{ chosen, allowed uint32 }

// fit follows the size updates with which a block starts, and reports whether the table is then within its limit.
func (t *tableSizes) fit(block []byte) bool {
	const update, prefix = 0x20, 0x1f
	for len(block) > 0 && block[0]&^prefix == update {
		size, rest := uint64(block[0]&prefix), block[1:]
		if size == prefix {
			more, n := binary.Uvarint(rest)
			if n <= 0 || more > math.MaxUint32-prefix {
				return false
			}
			size, rest = size+more, rest[n:]
		}
		t.chosen, block = uint32(size), rest
	}
	return t.chosen <= t.allowed
}

func (b *block) init(o *Options, request bool) {
	b.options, b.request, b.table = o, request, tableSizes{initialTableSize, max(o.tableSize, initialTableSize)}
	b.decoder = hpack.NewDecoder(initialTableSize, b.onField)
	b.decoder.SetAllowedMaxDynamicTableSize(max(o.tableSize, initialTableSize))
}

// limitTable applies a table size below the initial one, which binds the peer only once it has acknowledged it.
func (b *block) limitTable(size uint32) {
	if size < initialTableSize {
		b.table.allowed = size
		b.decoder.SetAllowedMaxDynamicTableSize(size)
	}
}

func (b *block) begin(id uint32, end bool) { b.id, b.end = id, end }

// add takes a fragment, and decodes the block with its last.
func (b *block) add(fragment []byte, last bool) *violation {
	// A block somewhat beyond the limit costs only its stream. One without end would cost memory and time.
	b.wire += frameHeaderLen + len(fragment)
	if b.wire > 2*b.options.MaxHeaderBytes+4*maxFrameLen {
		v := flooded("http2.header_overflow", "a header block is far beyond the limit")
		v.Status = http.StatusRequestHeaderFieldsTooLarge
		return v
	}
	if !last || b.partial != nil {
		b.partial = append(b.partial, fragment...)
		fragment = b.partial
	}
	if !last {
		return nil
	}
	if !b.table.fit(fragment) {
		return protocolError(h2.ErrCodeCompression, "a header block does not reduce the table to the size that was acknowledged")
	}
	_, err := b.decoder.Write(fragment)
	if err == nil {
		err = b.decoder.Close()
	}
	if err != nil {
		return protocolError(h2.ErrCodeCompression, "a header block cannot be decoded")
	}
	return nil
}

// reset makes ready for the next block, and keeps no string of this one.
func (b *block) reset() {
	const keep = 64
	clear(b.fields)
	*b = block{options: b.options, request: b.request, decoder: b.decoder, table: b.table, fields: b.fields[:0]}
	if cap(b.fields) > keep {
		b.fields = nil
	}
	b.decoder.SetEmitEnabled(true)
}

func (b *block) onField(f hpack.HeaderField) {
	b.bytes += len(f.Name) + len(f.Value)
	b.count++
	switch {
	case b.bytes > b.options.MaxHeaderBytes:
		b.fault = oversized("http2.header_overflow", "the header fields are too large")
	case b.count > b.options.MaxHeaders:
		b.fault = oversized("http2.too_many_headers", "there are too many header fields")
	case f.IsPseudo():
		b.fault = b.addPseudo(f.Name, f.Value)
	default:
		b.fault = b.addRegular(f.Name, f.Value)
	}
	if b.fault != nil {
		b.decoder.SetEmitEnabled(false)
	}
}

func (b *block) addPseudo(name, value string) *violation {
	var bit uint8
	var into *string
	switch p := &b.pseudo; name {
	case ":method":
		bit, into = hasMethod, &p.method
	case ":scheme":
		bit, into = hasScheme, &p.scheme
	case ":authority":
		bit, into = hasAuthority, &p.authority
	case ":path":
		bit, into = hasPath, &p.path
	case ":protocol":
		bit, into = hasProtocol, &p.protocol
	case ":status":
		bit, into = hasStatus, &p.status
	default:
		return invalidField("an unknown pseudo-header field")
	}
	switch {
	case b.pseudo.present&bit != 0:
		return invalidField(name + " comes twice")
	case len(b.fields) > 0 || b.cookies != nil:
		return invalidField(name + " follows a regular field")
	case !httpio.ValidTarget(value):
		return invalidField(name + " is empty, or has a space or a control character")
	}
	b.pseudo.present |= bit
	*into = value
	return nil
}

func (b *block) addRegular(name, value string) *violation {
	canonical, valid := httpio.CanonicalName(name)
	if name == "grpc-message" && !b.request {
		value = escapeOuterSpaces(value)
	}
	switch {
	case !valid || hasByteIn(name, 'A', 'Z'):
		return invalidField("a field's name is not a token in lower case")
	case !httpio.ValidValue(value) || hasOuterSpace(value):
		return invalidField("a field's value has a control character, or white space at an end")
	case b.options.asciiValues && hasByteIn(value, 0x80, 0xff):
		return invalidField("a field's value is not ASCII")
	case httpio.ConnectionSpecific(canonical), name == "te" && (!b.request || !strings.EqualFold(value, "trailers")):
		return invalidField(canonical + " concerns only HTTP/1")
	case name == "cookie":
		b.cookies = append(b.cookies, value)
	default:
		b.fields = append(b.fields, httpio.Field{Name: canonical, Value: value})
	}
	return nil
}

// header returns the regular fields, with room for so many more.
func (b *block) header(room int) http.Header {
	if b.cookies != nil {
		b.fields = append(b.fields, httpio.Field{Name: "Cookie", Value: strings.Join(b.cookies, "; ")})
		b.cookies = nil
	}
	return httpio.NewHeader(b.fields, room)
}

// declaredLength reads Content-Length.
func declaredLength(h http.Header) (int64, *violation) {
	values, declared := h["Content-Length"]
	if !declared {
		return unknownLength, nil
	}
	length, ok := httpio.ContentLength(values)
	if !ok {
		return 0, invalidField("Content-Length is not one number")
	}
	return length, nil
}

func hasByteIn(s string, low, high byte) bool {
	for i := range len(s) {
		if low <= s[i] && s[i] <= high {
			return true
		}
	}
	return false
}

func hasOuterSpace(s string) bool {
	return s != "" && (s[0] == ' ' || s[0] == '\t' || s[len(s)-1] == ' ' || s[len(s)-1] == '\t')
}

// escapeOuterSpaces keeps the meaning of a grpc-message that HTTP/2 forbids, and that gRPC's libraries send all the same.
// RFC 9113 calls such a response malformed, which would cost the call its status, and by default the host its connection.
func escapeOuterSpaces(message string) string {
	if rest, ok := strings.CutPrefix(message, " "); ok {
		message = "%20" + rest
	}
	if rest, ok := strings.CutSuffix(message, " "); ok {
		message = rest + "%20"
	}
	return message
}
