package http2

import (
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"net/http"
	"strings"
)

// A WebSocket handshake over HTTP/1.1 has a key and its answer (RFC 6455), and one over HTTP/2 has neither (RFC 8441).
// Where they pass from end to end they are left alone; otherwise the codec stands in for the side that lacks them.
const (
	keyHeader    = "Sec-Websocket-Key"
	acceptHeader = "Sec-Websocket-Accept"
	acceptSuffix = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
)

// addWebSocketKey reports whether the request needed one.
func addWebSocketKey(protocol string, request http.Header) bool {
	if !strings.EqualFold(protocol, "websocket") || request[keyHeader] != nil {
		return false
	}
	var key [16]byte
	_, _ = rand.Read(key[:])
	request[keyHeader] = []string{base64.StdEncoding.EncodeToString(key[:])}
	return true
}

func addWebSocketAccept(key string, response http.Header) {
	if key != "" && response[acceptHeader] == nil {
		sum := sha1.Sum([]byte(key + acceptSuffix))
		response[acceptHeader] = []string{base64.StdEncoding.EncodeToString(sum[:])}
	}
}
