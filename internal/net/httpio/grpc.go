package httpio

import (
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"
)

// SetGRPCStatus sets grpc-status and, unless the message is empty, grpc-message. It percent-encodes what gRPC demands, and
// a space at either end, which no field's value may have.
func SetGRPCStatus(h http.Header, code codes.Code, message string) {
	const hex = "0123456789ABCDEF"
	h["Grpc-Status"] = []string{strconv.FormatUint(uint64(code), 10)}
	if message == "" {
		return
	}
	var text []byte
	for i, c := range []byte(message) {
		if outer := i == 0 || i == len(message)-1; c < ' ' || c > '~' || c == '%' || c == ' ' && outer {
			text = append(text, '%', hex[c>>4], hex[c&15])
		} else {
			text = append(text, c)
		}
	}
	h["Grpc-Message"] = []string{string(text)}
}
