// Package xdswire reads discovery responses in place, so that a resource that has not changed is never copied.
package xdswire

import (
	"errors"
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/durationpb"
)

// WrapperURL is the type of the message that gives a resource in a SotW response a name and a TTL.
const WrapperURL = "type.googleapis.com/envoy.service.discovery.v3.Resource"

// ErrMalformed is the error for bytes that are not a protobuf message.
var ErrMalformed = errors.New("not valid protobuf")

// ErrAged is the cause with which the client cancels the context of a stream that has reached its maximum age.
var ErrAged = errors.New("the stream has reached its maximum age")

// Response is a discovery response of either variant.
type Response struct {
	TypeURL, Version, Nonce, ControlPlane string

	Resources []Resource
	Removed   []string
	Errors    []ResourceError
}

// ResourceError is an entry of resource_errors.
type ResourceError struct {
	Name, Message string
	Code          uint32 // of gRPC
}

// Resource is one entry of a response. Its slices point into the response's bytes, and may hold invalid UTF-8.
type Resource struct {
	Name, TypeURL, Body []byte
	HasBody             bool
	Malformed           bool // its wrapper does not parse
	DoNotCache          bool
	// Copied says that Body lies in none of the chunks, but in a copy that holds little else. So it may be kept as it is.
	Copied  bool
	Version []byte
	Aliases []string
	TTL     *durationpb.Duration
}

// Lifetime is the TTL, if there is one.
func (res *Resource) Lifetime() (time.Duration, bool) { return res.TTL.AsDuration(), res.TTL != nil }

// reader steps through the length-delimited and varint fields of a message.
type reader struct {
	rest   []byte
	bad    bool
	tag    uint64 // of the current field: see text and number
	bytes  []byte
	varint uint64
}

// A tag is a field's number, shifted, plus one of these wire types.
const (
	number = uint64(protowire.VarintType)
	text   = uint64(protowire.BytesType)
)

func (r *reader) next() bool {
	if len(r.rest) == 0 || r.bad {
		return false
	}
	if start, end := shortField(r.rest); end > 0 {
		r.tag, r.bytes, r.rest = uint64(r.rest[0]), r.rest[start:end], r.rest[end:]
		return true
	}
	num, typ, n := protowire.ConsumeTag(r.rest)
	if n > 0 {
		r.rest, r.tag = r.rest[n:], protowire.EncodeTag(num, typ)
		switch typ {
		case protowire.BytesType:
			r.bytes, n = protowire.ConsumeBytes(r.rest)
		case protowire.VarintType:
			r.varint, n = protowire.ConsumeVarint(r.rest)
		default:
			n = protowire.ConsumeFieldValue(num, typ, r.rest)
		}
	}
	r.bad = n < 0
	if r.bad {
		return false
	}
	r.rest = r.rest[n:]
	return true
}

func (r *reader) string() string {
	r.bad = r.bad || !utf8.Valid(r.bytes)
	return string(r.bytes)
}

// first reads string field 1 of the current field, which is a message. It gives old if that is absent.
func (r *reader) first(old []byte) []byte {
	name, ok := Name(r.bytes)
	r.bad = r.bad || !ok
	if name == nil {
		return old
	}
	return name
}

// Name returns string field 1 of a message, or nil, and whether the message's top level is well formed.
func Name(message []byte) (name []byte, ok bool) {
	r := reader{rest: message}
	for r.next() {
		if r.tag == 1<<3|text {
			name = r.bytes
		}
	}
	return name, !r.bad
}

// LeadingName returns string field 1 if the message begins with it, or else nil. It is a guess at [Name], which also
// reads the rest.
func LeadingName(message []byte) []byte {
	if r := (reader{rest: message}); r.next() && r.tag == 1<<3|text {
		return r.bytes
	}
	return nil
}

// ParseChunks reads a DeltaDiscoveryResponse, or else a DiscoveryResponse, from the buffers in which it lies, and spares
// joining them. It may change the list.
func ParseChunks(chunks [][]byte, delta bool) (*Response, error) {
	size := 0
	for _, c := range chunks {
		size += len(c)
	}
	out, r := new(Response), pieceReader{chunks: chunks, left: size}
	for r.left > 0 {
		count := len(out.Resources) + r.align()
		if count > MaxResources {
			return nil, ErrTooMany
		}
		if count > cap(out.Resources) { // the rest is taken to be like what has been seen
			more := r.left / max((size-r.left)/count, smallResource)
			out.Resources = slices.Grow(out.Resources, count-len(out.Resources)+more+more/16)
		}
		if err := r.read(out, delta); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// read adds the fields that have been aligned to a response.
func (r *pieceReader) read(out *Response, delta bool) error {
	for r.next() {
		switch tag := r.tag; {
		case tag == 1<<3|text:
			out.Version = r.string()
		case tag == 2<<3|text:
			out.Resources = append(out.Resources, Resource{})
			r.resource(&out.Resources[len(out.Resources)-1], delta)
		case tag == 4<<3|text:
			out.TypeURL = r.string()
		case tag == 5<<3|text:
			out.Nonce = r.string()
		case tag == 6<<3|text && delta:
			out.Removed = append(out.Removed, r.string())
		case tag == 8<<3|text && delta:
			r.bytes = r.first(nil)
			out.Removed = append(out.Removed, r.string())
		case tag == 7<<3|text && !delta, tag == 9<<3|text && delta:
			var e ResourceError
			r.bad = !e.read(r.bytes)
			out.Errors = append(out.Errors, e)
		case tag == 6<<3|text, tag == 7<<3|text && delta:
			r.bytes = r.first([]byte(out.ControlPlane))
			out.ControlPlane = r.string()
		}
		if len(out.Removed)+len(out.Errors) > MaxResources {
			return ErrTooMany
		}
	}
	if r.bad {
		return ErrMalformed
	}
	return nil
}

// resource reads the current field into res.
func (r *pieceReader) resource(res *Resource, delta bool) {
	if delta {
		r.bad = !res.wrapper(r.bytes)
	} else {
		r.bad = !res.entry(r.bytes)
	}
	res.Copied = r.piece.copied && len(res.Body) >= len(r.piece.bytes)-len(r.piece.bytes)/16
}

// MaxResources is the most resources, and the most removals and errors, in one response. An empty one takes two bytes on the wire
// and far more in memory, so the limit on a response's size is not enough.
const MaxResources = 2_000_000

// ErrTooMany is the error of a response past [MaxResources].
var ErrTooMany = errors.New("more than 2,000,000 resources")

func (e *ResourceError) read(wire []byte) bool {
	r := reader{rest: wire}
	for r.next() {
		switch r.tag {
		case 1<<3 | text:
			r.bytes = r.first([]byte(e.Name))
			e.Name = r.string()
		case 2<<3 | text:
			r.bad = !e.status(r.bytes)
		}
	}
	return !r.bad
}

func (e *ResourceError) status(wire []byte) bool {
	r := reader{rest: wire}
	for r.next() {
		switch r.tag {
		case 1<<3 | number:
			e.Code = uint32(r.varint)
		case 2<<3 | text:
			e.Message = r.string()
		}
	}
	return !r.bad
}

// entry reads the Any of a SotW response, which holds a resource or a wrapper.
func (res *Resource) entry(wire []byte) bool {
	if !res.body(wire) {
		return false
	}
	if string(res.TypeURL) == WrapperURL {
		inner := res.Body
		*res = Resource{}
		res.Malformed = !res.wrapper(inner)
	}
	return true
}

func (res *Resource) body(wire []byte) bool {
	res.HasBody = true
	r := reader{rest: wire}
	for r.next() {
		switch r.tag {
		case 1<<3 | text:
			res.TypeURL = r.bytes
		case 2<<3 | text:
			res.Body = r.bytes
		}
	}
	return !r.bad
}

func (res *Resource) wrapper(wire []byte) bool {
	var located []byte
	r := reader{rest: wire}
	for r.next() {
		switch r.tag {
		case 1<<3 | text:
			res.Version = r.bytes
		case 2<<3 | text:
			r.bad = !res.body(r.bytes)
		case 3<<3 | text:
			res.Name = r.bytes
		case 4<<3 | text:
			res.Aliases = append(res.Aliases, r.string())
		case 6<<3 | text:
			r.bad = !res.ttl(r.bytes)
		case 7<<3 | text:
			r.bad = !res.cacheControl(r.bytes)
		case 8<<3 | text:
			located = r.first(located)
		}
	}
	if len(res.Name) == 0 {
		res.Name = located
	}
	return !r.bad
}

func (res *Resource) ttl(wire []byte) bool {
	if res.TTL == nil {
		res.TTL = new(durationpb.Duration)
	}
	r := reader{rest: wire}
	for r.next() {
		switch r.tag {
		case 1<<3 | number:
			res.TTL.Seconds = int64(r.varint)
		case 2<<3 | number:
			res.TTL.Nanos = int32(r.varint)
		}
	}
	return !r.bad
}

func (res *Resource) cacheControl(wire []byte) bool {
	r := reader{rest: wire}
	for r.next() {
		if r.tag == 1<<3|number {
			res.DoNotCache = r.varint != 0
		}
	}
	return !r.bad
}
