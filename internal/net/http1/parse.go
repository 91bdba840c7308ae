package http1

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/hearth/hearth/internal/net/httpio"
)

// What is refused, with Envoy's details. The status is a server's answer.
var (
	errStartLine      = httpio.BadRequest("http1.codec_error", "the first line is not HTTP/1")
	errFieldLine      = httpio.BadRequest("http1.codec_error", "a header line is malformed")
	errFieldValue     = httpio.BadRequest("http1.invalid_characters", "a header's value has a control character")
	errLength         = httpio.BadRequest("http1.codec_error", "Content-Length is repeated or not a number")
	errChunkedLength  = httpio.BadRequest("http1.content_length_and_chunked_not_allowed", "both Content-Length and Transfer-Encoding are set")
	errOldChunked     = httpio.BadRequest("http1.invalid_transfer_encoding", "HTTP/1.0 has no Transfer-Encoding")
	errChunk          = httpio.BadRequest("http1.codec_error", "a chunk is malformed")
	errCoding         = &httpio.Refusal{Status: http.StatusNotImplemented, Details: "http1.invalid_transfer_encoding", Reason: "the transfer coding is not chunked"}
	errVersion        = &httpio.Refusal{Status: http.StatusHTTPVersionNotSupported, Details: "http1.codec_error", Reason: "the version of HTTP is unknown"}
	errTooLarge       = &httpio.Refusal{Status: http.StatusRequestHeaderFieldsTooLarge, Details: "http1.headers_too_large", Reason: "the headers are too large"}
	errTooManyHeaders = &httpio.Refusal{Status: http.StatusRequestHeaderFieldsTooLarge, Details: "http1.too_many_headers", Reason: "there are too many headers"}
)

// The lengths that are not a number of bytes.
const (
	chunked    = -1
	untilClose = -2
)

// parser reads heads and trailers within limits.
type parser struct {
	opts               *Options
	maxBytes, maxCount int
	unfold             bool // join folded lines, as the recipient of a response may
}

func newParser(opts *Options, defaultBytes int) parser {
	return parser{opts: opts, maxBytes: cmp.Or(opts.MaxHeaderBytes, defaultBytes), maxCount: cmp.Or(opts.MaxHeaders, httpio.DefaultMaxHeaders)}
}

// maxBlock bounds a head as it is sent. The limit itself does not count punctuation and space.
func (p *parser) maxBlock() int { return p.maxBytes + 8*min(p.maxCount, p.maxBytes) + 256 }

// framing is what the fields of a message say about its body and its connection.
type framing struct {
	spelling []string // the names as they were sent, if their case is preserved

	host                      string
	hosts, lengths, codings   int
	length, coding            string
	close, keepAlive, upgrade bool // Connection has these options
	keepAliveHeader           string
	hopByHop                  bool // a field that stays concerns only this connection
}

// cutLine returns the first line of a block, which ends with one.
func cutLine(block string) (line, rest string) {
	end := strings.IndexByte(block, '\n')
	line, rest = block[:end], block[end+1:]
	if end > 0 && line[end-1] == '\r' {
		line = line[:end-1]
	}
	return line, rest
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' }

func trimSpace(s string) string {
	for s != "" && isSpace(s[0]) {
		s = s[1:]
	}
	for s != "" && isSpace(s[len(s)-1]) {
		s = s[:len(s)-1]
	}
	return s
}

// equalFold compares a token with lower, in ASCII alone: Unicode would take the Kelvin sign for a k.
func equalFold(s, lower string) bool { return len(s) == len(lower) && strings.EqualFold(s, lower) }

// parseFields reads the lines of a block that ends with an empty one, and appends them to fields, but for
// Transfer-Encoding and a request's Host. Size is what counts towards the limit already.
func (p *parser) parseFields(h *framing, block string, fields []httpio.Field, size int, request bool) ([]httpio.Field, *httpio.Refusal) {
	for count := 1; size <= p.maxBytes; count++ {
		if block[0] == '\n' || block[0] == '\r' && block[1] == '\n' {
			return fields, nil
		}
		if count > p.maxCount {
			return fields, errTooManyHeaders
		}
		name := httpio.CutName(block)
		if name == "" {
			name = uncommonName(block)
		}
		if name == "" {
			return fields, errFieldLine
		}
		if p.opts.PreserveCase {
			h.spelling = append(h.spelling, block[:len(name)])
		}
		value := block[len(name)+1:]
		end := httpio.PlainLength(value)
		plain := value[end] == '\r' && value[end+1] == '\n'
		if plain {
			value, block = value[:end], value[end+2:]
		} else {
			value, block = cutLine(value)
		}
		value = trimSpace(value)
		if p.unfold && isSpace(block[0]) && name != "Content-Length" && name != "Transfer-Encoding" {
			value, block = unfold(value, block)
			plain = false
		}
		if !plain && !httpio.ValidValue(value) {
			return fields, errFieldValue
		}
		size += len(name) + len(value)
		if h.note(name, value, request) {
			fields = append(fields, httpio.Field{Name: name, Value: value})
		}
	}
	return fields, errTooLarge
}

// uncommonName returns the canonical name of the field with which a block starts, or "" if it has no valid one.
func uncommonName(block string) string {
	name, _, _ := strings.Cut(block, ":") // without a colon in its line, the name has a line's end
	name, _ = httpio.CanonicalName(name)
	return name
}

func unfold(value, block string) (joined, rest string) {
	parts := []string{value}
	for isSpace(block[0]) {
		value, block = cutLine(block)
		parts = append(parts, trimSpace(value))
	}
	return trimSpace(strings.Join(parts, " ")), block
}

// note reports whether the field stays among the others.
func (h *framing) note(name, value string, request bool) bool {
	switch name {
	case "Host":
		h.host = value
		h.hosts++
		return !request
	case "Transfer-Encoding":
		h.coding = value
		h.codings++
		return false
	case "Content-Length":
		h.length = value
		h.lengths++
	case "Keep-Alive":
		if h.keepAliveHeader != "" {
			value = h.keepAliveHeader + "," + value
		}
		h.keepAliveHeader, h.hopByHop = value, true
	case "Proxy-Connection", "Upgrade", "Te", "Expect":
		h.hopByHop = true
	case "Connection":
		h.hopByHop = true
		if value == "keep-alive" { // the commonest
			h.keepAlive = true
			break
		}
		h.close = h.close || hasToken(value, "close")
		h.keepAlive = h.keepAlive || hasToken(value, "keep-alive")
		h.upgrade = h.upgrade || hasToken(value, "upgrade")
	}
	return true
}

func hasToken(list, lower string) bool {
	for len(list) >= len(lower) {
		var token string
		token, list, _ = strings.Cut(list, ",")
		if equalFold(trimSpace(token), lower) {
			return true
		}
	}
	return false
}

// header makes the map, with room for spare more keys.
func (h *framing) header(room *httpio.Room, fields []httpio.Field, spare int) http.Header {
	header := room.Header(fields, spare)
	if h.spelling != nil {
		header[httpio.SpellingKey] = h.spelling
	}
	if h.codings > 0 && h.lengths > 0 {
		delete(header, "Content-Length")
	}
	return header
}

// bodyLength returns the length that the fields announce: chunked, or untilClose if they announce none.
func (p *parser) bodyLength(h *framing, minor int) (int64, *httpio.Refusal) {
	length, ok := int64(untilClose), h.lengths == 0
	if h.lengths == 1 {
		length, ok = httpio.ContentLength([]string{h.length})
	}
	switch {
	case !ok:
		return 0, errLength
	case h.codings == 0:
		return length, nil
	case minor == 0:
		return 0, errOldChunked
	case h.lengths > 0 && !p.opts.AllowChunkedLength:
		return 0, errChunkedLength
	case h.codings > 1 || !equalFold(h.coding, "chunked"):
		return 0, errCoding
	}
	return chunked, nil
}

// lastOnConnection reports whether the message is the connection's last. RFC 9112 says so of one with two lengths.
func (h *framing) lastOnConnection(minor int) bool {
	return h.close || minor == 0 && !h.keepAlive || h.codings > 0 && h.lengths > 0
}

// parseVersion takes a minor version above 1 for 1, as RFC 9110 asks.
func parseVersion(s string) (minor int, _ *httpio.Refusal) {
	switch {
	case s == "HTTP/1.1":
		return 1, nil
	case len(s) != len("HTTP/1.1") || s[:5] != "HTTP/" || !isDigit(s[5]) || s[6] != '.' || !isDigit(s[7]):
		return 1, errStartLine
	case s[5] != '1':
		return 1, errVersion
	}
	return min(int(s[7]-'0'), 1), nil
}

func protoName(minor int) string {
	if minor == 0 {
		return "HTTP/1.0"
	}
	return "HTTP/1.1"
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
