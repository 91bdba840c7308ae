package httpio

import (
	"encoding/binary"
	"math/bits"
	"net/textproto"
	"slices"
	"strings"
)

// commonName is a field's name, prepared so that its lines can be read and written a word at a time.
type commonName struct {
	start     [32]byte // of its line in HTTP/1: the name in lower case, a colon and a space
	canonical string
	ordinary  bool // it says nothing of framing, routing or the connection
	lower     string
}

// commonNames is a hash table without a map's cost. Where names collide, the earlier in the list has the slot.
var commonNames = func() (names [256]commonName) {
	for name := range strings.FieldsSeq(`host content-length content-type date server user-agent accept connection
		x-request-id x-forwarded-proto x-forwarded-for x-envoy-expected-rq-timeout-ms x-envoy-upstream-service-time
		cookie te grpc-status grpc-message grpc-timeout grpc-encoding grpc-accept-encoding accept-encoding accept-language
		accept-ranges etag last-modified cache-control authorization traceparent tracestate transfer-encoding keep-alive
		content-encoding set-cookie location vary referer origin expires age via upgrade expect trailer pragma range link
		if-none-match if-modified-since content-range content-disposition content-language strict-transport-security
		content-security-policy x-content-type-options x-frame-options access-control-allow-origin baggage priority b3
		x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-forwarded-host x-forwarded-port x-forwarded-client-cert
		x-real-ip x-envoy-attempt-count x-envoy-internal x-envoy-external-address x-envoy-original-path
		x-envoy-decorator-operation x-envoy-peer-metadata x-envoy-peer-metadata-id sec-fetch-dest sec-fetch-mode
		sec-fetch-site sec-fetch-user sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform upgrade-insecure-requests`) {
		if n := &names[slotOf(name)]; n.canonical == "" {
			n.canonical, n.lower = textproto.CanonicalMIMEHeaderKey(name), name
			n.ordinary = AllowedInTrailer(n.canonical)
			copy(n.start[:len(name)+2], name+": ")
		}
	}
	return names
}()

// slotOf ignores case. The name is not empty. Under these factors, only a few of the rarer names collide.
func slotOf(name string) uint8 {
	n := len(name)
	return uint8(n)*88 + (name[0]|0x20)*185 + (name[n/2]|0x20)*41 + (name[n-1]|0x20)*117
}

// candidate returns the only common name that name can be. If there is none, that one is empty. The name is not.
func candidate(name string) *commonName { return &commonNames[slotOf(name)] }

// CanonicalName returns a field's name as a key of [http.Header], and whether it is valid. It allocates only for an
// uncommon name that is not canonical already.
func CanonicalName(name string) (canonical string, ok bool) {
	if name == "" {
		return "", false
	}
	// With equal lengths, only ASCII can fold to ASCII.
	if n := candidate(name); len(name) == len(n.lower) && (name == n.lower || strings.EqualFold(name, n.canonical)) {
		return n.canonical, true
	}
	if !ValidName(name) {
		return "", false
	}
	return textproto.CanonicalMIMEHeaderKey(name), true
}

// LowerName returns a key of [http.Header] in lower case, and whether it is a valid name. It allocates only for an
// uncommon name.
func LowerName(name string) (lower string, ok bool) {
	if lower, ok := CommonLower(name); ok {
		return lower, true
	}
	if !ValidName(name) {
		return "", false
	}
	return strings.ToLower(name), true
}

// CommonLower is [LowerName] for a common name in its canonical form, and reports false for any other.
func CommonLower(name string) (lower string, ok bool) {
	if name == "" {
		return "", false
	}
	n := candidate(name)
	return n.lower, name == n.canonical
}

// CutName returns the canonical name of the HTTP/1 field with which s starts, if that is a common one. Its colon follows it.
// For anything else, and perhaps at the end of s, it returns "".
func CutName(s string) string {
	colon := 0
	for {
		if colon+8 > min(len(s), len(commonName{}.start)) {
			return ""
		}
		w := word(s[colon:]) ^ ':'*ones
		if found := (w - ones) &^ w & highs; found != 0 {
			colon += bits.TrailingZeros64(found) / 8
			break
		}
		colon += 8
	}
	if colon == 0 {
		return ""
	}
	n := candidate(s[:colon])
	if len(n.canonical) != colon {
		return ""
	}
	var differ uint64
	for i := 0; i < colon; i += 8 {
		want := binary.LittleEndian.Uint64(n.start[i:])
		letters := want & (0x40 * ones) >> 1 // the bit of case, in each letter
		differ |= ((word(s[i:]) | letters) ^ want) << (8 * max(i+8-colon, 0))
	}
	if differ != 0 {
		return ""
	}
	return n.canonical
}

// AppendOrdinary appends the entry as a line of HTTP/1, with the name in lower case. It reports false, and appends nothing,
// unless the name is common, canonical and [AllowedInTrailer], and has one value, without a control character.
func (e *Entry) AppendOrdinary(out *[]byte) bool {
	if e.Name == "" || len(e.Values) != 1 {
		return false
	}
	name, value := e.Name, e.Values[0]
	n := candidate(name)
	if !n.ordinary || name != n.canonical {
		return false
	}
	room := len(n.start) + len(value) + 2
	if cap(*out)-len(*out) < room {
		*out = slices.Grow(*out, room)
	}
	line := (*out)[len(*out):][:room]
	*(*[len(n.start)]byte)(line) = n.start
	to := line[len(name)+2:]
	var found uint64
	if last := len(value) - 8; last >= 0 {
		for i := 0; i < last; i += 8 {
			w := word(value[i:])
			binary.LittleEndian.PutUint64(to[i:], w)
			found |= controls(w)
		}
		w := word(value[last:])
		binary.LittleEndian.PutUint64(to[last:], w)
		found |= controls(w)
	} else {
		w := uint64(' ' * ones)
		for i := range len(value) {
			to[i], w = value[i], w<<8|uint64(value[i])
		}
		found = controls(w)
	}
	if found != 0 {
		return false
	}
	to[len(value)], to[len(value)+1] = '\r', '\n'
	*out = (*out)[:len(*out)+len(name)+len(value)+4]
	return true
}
