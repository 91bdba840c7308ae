package meshgrpc

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// fields are a call's headers or trailers.
type fields http.Header

// reserved names are gRPC's own, and no metadata.
func reserved(key string) bool {
	switch key {
	case "grpc-message-type", "grpc-encoding", "grpc-message", "grpc-status", "grpc-timeout", "te":
		return true
	}
	return false
}

// framing names belong to HTTP.
var framing = []string{"connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade", "host", "content-length", "trailer"}

// add takes over md, and reports whether it is valid, and has no name of framing.
func (f fields) add(md metadata.MD) bool {
	unprintable := func(value string) bool {
		return strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
	}
	for key, values := range md {
		switch {
		case key == "" || strings.TrimLeft(key, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" || slices.Contains(framing, key):
			return false
		case strings.HasSuffix(key, "-bin"):
			for i, value := range values {
				values[i] = base64.RawStdEncoding.EncodeToString([]byte(value))
			}
		case slices.ContainsFunc(values, unprintable):
			return false
		}
		if !reserved(key) && key != "content-type" && key != "user-agent" {
			name := http.CanonicalHeaderKey(key)
			f[name] = append(f[name], values...)
		}
	}
	return true
}

func (f fields) metadata() (metadata.MD, error) {
	md := make(metadata.MD, len(f))
	for name, values := range f {
		key := strings.ToLower(name)
		if reserved(key) {
			continue
		}
		for _, value := range values {
			if strings.HasSuffix(key, "-bin") {
				binary, err := decodeBinary(value)
				if err != nil {
					return nil, status.Errorf(codes.Internal, "malformed %s: %v", key, err)
				}
				value = string(binary)
			}
			md[key] = append(md[key], value)
		}
	}
	return md, nil
}

func decodeBinary(value string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
}

func (f fields) last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// status returns what trailers say of their call, which is nil for OK.
func (f fields) status() error {
	if len(f) == 0 {
		return status.Error(codes.Internal, "server closed the stream without sending trailers")
	}
	code, err := strconv.ParseInt(f.last("Grpc-Status"), 10, 32)
	if err != nil {
		return status.Errorf(codes.Unknown, "malformed grpc-status: %v", err)
	}
	details := f["Grpc-Status-Details-Bin"]
	if code == int64(codes.OK) && len(details) == 0 {
		return nil
	}
	message := f.last("Grpc-Message")
	if decoded, err := url.PathUnescape(message); err == nil {
		message = decoded
	}
	if len(details) == 1 {
		wire, err := decodeBinary(details[0])
		whole := new(statuspb.Status)
		switch {
		case err != nil || proto.Unmarshal(wire, whole) != nil:
		case int64(whole.GetCode()) == code:
			return status.ErrorProto(whole)
		default:
			return status.Errorf(codes.Internal, "grpc-status is %d, but grpc-status-details-bin says %v", code, whole)
		}
	}
	return status.Error(codes.Code(code), message)
}

// formatTimeout rounds up, to a unit for which eight digits are enough.
func formatTimeout(d time.Duration) string {
	unit, letter := time.Microsecond, "u"
	switch {
	case d > 1000*time.Hour:
		unit, letter = time.Hour, "H"
	case d > 24*time.Hour:
		unit, letter = time.Second, "S"
	case d > time.Minute:
		unit, letter = time.Millisecond, "m"
	}
	return strconv.FormatInt(int64((d-1)/unit+1), 10) + letter
}
