package httpio

import (
	"encoding/binary"
	"math/bits"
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
	found := controls(word(s[len(s)-8:]))
	for rest := s; len(rest) > 8; rest = rest[8:] {
		found |= controls(word(rest))
	}
	return found == 0 || allIn(s, inValue)
}

// PlainLength returns how many bytes of s come before its first control character.
func PlainLength(s string) int {
	i := 0
	for ; i+8 <= len(s); i += 8 {
		if found := controls(word(s[i:])); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != 0x7f {
		i++
	}
	return i
}

// The lowest and the highest bit of each byte of a word.
const ones, highs = 0x0101010101010101, 0x8080808080808080

// word returns the first eight bytes of s.
func word(s string) uint64 { return binary.LittleEndian.Uint64([]byte(s[:8])) }

// controls has its lowest bit set, if any, in the first byte of w that is below a space or is DEL.
func controls(w uint64) uint64 {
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
