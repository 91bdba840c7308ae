package inspect

import "bytes"

// methods are those that Envoy knows. With a closed list, the greeting of another protocol is told apart within a few
// bytes, and its client is not left waiting for an answer while the inspector waits for the end of a line.
var methods = []string{
	"GET ", "POST ", "PUT ", "DELETE ", "HEAD ", "OPTIONS ", "PATCH ", "CONNECT ", "TRACE ", "QUERY ",
	"ACL ", "BIND ", "CHECKOUT ", "COPY ", "LINK ", "LOCK ", "M-SEARCH ", "MERGE ", "MKACTIVITY ", "MKCALENDAR ", "MKCOL ",
	"MOVE ", "NOTIFY ", "PROPFIND ", "PROPPATCH ", "PURGE ", "REBIND ", "REPORT ", "SEARCH ", "SOURCE ", "SUBSCRIBE ",
	"UNBIND ", "UNLINK ", "UNLOCK ", "UNSUBSCRIBE ",
}

var (
	prefaces = []string{"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"}
	version1 = []string{" HTTP/1.1\r\n", " HTTP/1.1\n"}
	version0 = []string{" HTTP/1.0\r\n", " HTTP/1.0\n"}
)

// HTTP returns "h2c", "http/1.1" or "http/1.0", or "" for anything else. It reports false if data is too short to tell.
func HTTP(data []byte) (protocol string, decided bool) {
	s := scanner{data: data}
	if s.skip(prefaces) {
		return "h2c", true
	}
	if s.skip(methods) && s.skipTarget() {
		switch {
		case s.skip(version1):
			return "http/1.1", true
		case s.skip(version0):
			return "http/1.0", true
		}
	}
	return "", !s.starved
}

type scanner struct {
	data    []byte
	starved bool // something that failed to match might have, with more data
}

// skip passes over one of the texts.
func (s *scanner) skip(texts []string) bool {
	for _, text := range texts {
		n := min(len(text), len(s.data))
		if string(s.data[:n]) != text[:n] {
			continue
		}
		if n == len(text) {
			s.data = s.data[n:]
			return true
		}
		s.starved = true
	}
	return false
}

// skipTarget passes over a request's target.
func (s *scanner) skipTarget() bool {
	n := bytes.IndexFunc(s.data, func(c rune) bool { return c <= ' ' || c == 0x7f })
	if n < 0 {
		s.starved = true
		return false
	}
	s.data = s.data[n:]
	return n > 0
}
