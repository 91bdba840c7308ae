package inspect

import "strings"

// Hello is what a client's first bytes say about TLS.
type Hello struct {
	TLS        bool     // they are a ClientHello
	ServerName string   // in lower case
	Protocols  []string // ALPN, in the client's order
}

const (
	handshakeRecord     = 22
	maxRecord           = 16 << 10
	clientHelloMessage  = 1
	serverNameExtension = 0
	alpnExtension       = 16
	hostName            = 0
)

// TLS reads a ClientHello. It reports false if data is too short to tell.
//
// It does not use crypto/tls, which refuses some hellos that other servers take, such as one whose name ends in a dot. Those
// would pass for plaintext. Of a hello that crypto/tls does take, it gives the very name that a handshake would see.
func TLS(data []byte) (hello Hello, decided bool) {
	var message []byte
	for records := (reader{data: data}); ; {
		if len(records.data) > 0 && records.data[0] != handshakeRecord {
			return Hello{}, true
		}
		records.skip(1)
		version, size := records.number(2), records.number(2)
		if records.short {
			return Hello{}, false
		}
		if version>>8 != 3 || size == 0 || size > maxRecord {
			return Hello{}, true
		}
		message = append(message, records.skip(size)...)
		if records.short {
			return Hello{}, false
		}
		if message[0] != clientHelloMessage {
			return Hello{}, true
		}
		handshake := reader{data: message[1:]}
		if body := handshake.vector(3); !handshake.short {
			return parseHello(body), true
		}
	}
}

// parseHello returns the zero Hello if the message is malformed.
func parseHello(body reader) Hello {
	body.skip(2)   // version
	body.skip(32)  // random
	body.vector(1) // session
	body.vector(2) // cipher suites
	body.vector(1) // compression methods
	var extensions reader
	if len(body.data) > 0 {
		extensions = body.vector(2)
	}
	hello := Hello{TLS: true}
	for len(extensions.data) > 0 {
		switch kind, value := extensions.number(2), extensions.vector(2); kind {
		case serverNameExtension:
			hello.ServerName = serverName(value.vector(2))
		case alpnExtension:
			hello.Protocols = protocols(value.vector(2))
		}
	}
	if body.short || extensions.short {
		return Hello{}
	}
	return hello
}

func serverName(list reader) string {
	for len(list.data) > 0 {
		if kind, name := list.number(1), list.vector(2); kind == hostName {
			return strings.ToLower(string(name.data))
		}
	}
	return ""
}

func protocols(list reader) (names []string) {
	for len(list.data) > 0 {
		if name := list.vector(1); len(name.data) > 0 {
			names = append(names, string(name.data))
		}
	}
	return names
}

// reader takes TLS's numbers and vectors off the front of its data. Reading past the end empties it and sets short.
type reader struct {
	data  []byte
	short bool
}

func (r *reader) skip(n int) (skipped []byte) {
	if n > len(r.data) {
		r.data, r.short = nil, true
		return nil
	}
	skipped, r.data = r.data[:n], r.data[n:]
	return skipped
}

func (r *reader) number(size int) (n int) {
	for _, b := range r.skip(size) {
		n = n<<8 | int(b)
	}
	return n
}

func (r *reader) vector(lengthSize int) reader { return reader{data: r.skip(r.number(lengthSize))} }
