package http2

import (
	"errors"
	"net/http"

	h2 "golang.org/x/net/http2"

	"github.com/hearth/hearth/internal/net/httpio"
)

// violation is how the peer broke the protocol or passed a limit, with the code that tells it so.
type violation struct {
	httpio.Refusal
	code h2.ErrCode
}

func violated(code h2.ErrCode, details, reason string) *violation {
	return &violation{*httpio.BadRequest(details, reason), code}
}

func protocolError(code h2.ErrCode, reason string) *violation {
	return violated(code, "http2.protocol_error", reason)
}

// malformed is a message that breaks the rules of RFC 9113, section 8.
func malformed(reason string) *violation {
	return violated(h2.ErrCodeProtocol, "http2.violation.of.messaging.rule", reason)
}

func invalidField(reason string) *violation {
	return violated(h2.ErrCodeProtocol, "http2.invalid.header.field", reason)
}

func flooded(details, reason string) *violation {
	return violated(h2.ErrCodeEnhanceYourCalm, details, reason)
}

// oversized is a header block that is well formed, but beyond the limits.
func oversized(details, reason string) *violation {
	v := violated(h2.ErrCodeCancel, details, reason)
	v.Status = http.StatusRequestHeaderFieldsTooLarge
	return v
}

// resetError is the peer's RST_STREAM.
type resetError h2.ErrCode

func (e resetError) Error() string { return "RST_STREAM with " + h2.ErrCode(e).String() }

// lostError is the failure or the end of the socket. It does not unwrap, since io.EOF must not show through.
type lostError struct{ err error }

func (e *lostError) Error() string { return e.err.Error() }

var (
	errClosed      = errors.New("this side closed the connection")
	errPingTimeout = errors.New("no answer to a keepalive PING")
	errBodyLength  = errors.New("the body differs from its Content-Length")
)
