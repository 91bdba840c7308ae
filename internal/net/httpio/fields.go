package httpio

import (
	"encoding/binary"
	"math/bits"
	"net/textproto"
	"strconv"
	"strings"
)

// Envoy's limits on a head, and on trailers. Names and values count towards the bytes.
const (
	DefaultMaxHeaderBytes = 60 << 10
	DefaultMaxHeaders     = 100
)

// Keys of an [http.Header] that start with a colon are notes that travel with a message. No codec sends them as fields.
const (
	// SpellingKey lists names as an HTTP/1 peer wrote them, where their case is to be preserved.
	SpellingKey = ":spelling"
	// ReasonKey holds the reason phrase of an HTTP/1 response, where it is to be forwarded.
	ReasonKey = ":reason"
)

// The classes of a byte.
const (
	inToken = 1 << iota
	inValue
	inTarget
	inHost
)

var classes = func() (table [256]uint8) {
	for c := range table {
		alphanumeric := 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9'
		if alphanumeric || strings.IndexByte("!#$%&'*+-.^_`|~", byte(c)) >= 0 {
			table[c] |= inToken
		}
		if alphanumeric || strings.IndexByte("!$%&'()*+,-.:;=[]_~", byte(c)) >= 0 {
			table[c] |= inHost
		}
		if c >= ' ' && c != 0x7f || c == '\t' {
			table[c] |= inValue
		}
		if c > ' ' && c != 0x7f {
			table[c] |= inTarget
		}
	}
	return table
}()

func allIn(s string, class uint8) bool {
	for i := range len(s) {
		class &= classes[s[i]]
	}
	return class != 0
}

// ValidName reports whether s is a token, as a field's name and a method must be.
func ValidName(s string) bool { return s != "" && allIn(s, inToken) }

// ValidValue reports whether s has no control character but tab.
func ValidValue(s string) bool {
	if len(s) < 8 {
		return allIn(s, inValue)
	}
	found := controls(s[len(s)-8:])
	for rest := s; len(rest) > 8; rest = rest[8:] {
		found |= controls(rest)
	}
	return found == 0 || allIn(s, inValue)
}

// PlainLength returns how many bytes of s come before its first control character.
func PlainLength(s string) int {
	i := 0
	for ; i+8 <= len(s); i += 8 {
		if found := controls(s[i:]); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != 0x7f {
		i++
	}
	return i
}

// controls looks at the first eight bytes of s. The lowest bit set, if any, is in the first that is below a space or is DEL.
func controls(s string) uint64 {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	w := binary.LittleEndian.Uint64([]byte(s[:8]))
	return ((w - ' '*ones) | ((w ^ 0x7f*ones) - ones)) &^ w & highs
}

// ValidTarget reports whether s is not empty, and has no space or control character.
func ValidTarget(s string) bool { return s != "" && allIn(s, inTarget) }

// ValidHost reports whether s is not empty, and has only the characters of a host and port.
func ValidHost(s string) bool { return s != "" && allIn(s, inHost) }

// ContentLength reads a Content-Length field, which must come once and be digits alone.
func ContentLength(values []string) (n int64, ok bool) {
	if len(values) != 1 {
		return 0, false
	}
	length, err := strconv.ParseUint(values[0], 10, 63)
	return int64(length), err == nil
}

// ConnectionSpecific reports whether a canonical name concerns one HTTP/1 connection, so that HTTP/2 forbids it.
func ConnectionSpecific(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "Upgrade":
		return true
	}
	return false
}

// AllowedInTrailer reports whether a canonical name may stand in trailers. Those that frame or route a message may
// not, since a later hop might merge them into the head. Codecs drop them, both when they read and when they write.
func AllowedInTrailer(name string) bool {
	switch name {
	case "Host", "Content-Length", "Trailer", "Te", "Expect":
		return false
	}
	return !ConnectionSpecific(name)
}

// CanonicalName returns a field's name as a key of [http.Header], and whether it is valid. It allocates only for an
// uncommon name that is not canonical already.
func CanonicalName(name string) (canonical string, ok bool) {
	if common := findCommon(name); common != nil && common.is(name) {
		return common.canonical, true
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
	if common := findCommon(name); common != nil && name == common.canonical {
		return common.lower, true
	}
	return "", false
}

type commonName struct{ lower, canonical string }

// is ignores case. With equal lengths, only ASCII can fold to ASCII.
func (n *commonName) is(name string) bool {
	usual := n.lower
	if name[0] < 'a' {
		usual = n.canonical
	}
	return name == usual || len(name) == len(usual) && strings.EqualFold(name, usual)
}

// commonNames is a hash table without a map's cost. Where names collide, the earlier in the list has the slot.
var commonNames = func() (table [1024]*commonName) {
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
		if slot := &table[slotOf(name)]; *slot == nil {
			*slot = &commonName{name, textproto.CanonicalMIMEHeaderKey(name)}
		}
	}
	return table
}()

// slotOf ignores case. The name is not empty.
func slotOf(name string) int {
	n := len(name)
	return (n*131 + int(name[0]|0x20)*31 + int(name[n/2]|0x20)*7 + int(name[n-1]|0x20)*61) & 1023
}

func findCommon(name string) *commonName {
	if name == "" {
		return nil
	}
	return commonNames[slotOf(name)]
}
