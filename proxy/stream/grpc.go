package stream

import (
	"cmp"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"
)

// GRPCStatus returns the response's grpc-status, or else the one that goes with its HTTP status. It is not ok before a response.
func (i *Info) GRPCStatus() (code codes.Code, ok bool) {
	text := cmp.Or(i.Trailer.Get("Grpc-Status"), i.Response.Get("Grpc-Status"))
	if text == "" {
		return GRPCCode(i.Status), i.Status != 0
	}
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return codes.Unknown, true
	}
	return codes.Code(n), true
}

// GRPCCode returns the code that gRPC's specification gives an HTTP status.
func GRPCCode(status int) codes.Code {
	switch status {
	case http.StatusBadRequest:
		return codes.Internal
	case http.StatusUnauthorized:
		return codes.Unauthenticated
	case http.StatusForbidden:
		return codes.PermissionDenied
	case http.StatusNotFound:
		return codes.Unimplemented
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return codes.Unavailable
	}
	return codes.Unknown
}
