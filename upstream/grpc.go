package upstream

import (
	"net/http"
	"strconv"

	"github.com/hearth/hearth/config/match"
)

// isGRPC reports whether the content type is gRPC's. gRPC-Web is not.
func isGRPC(h http.Header) bool {
	head := match.Head{Header: h}
	return head.IsGRPC()
}

// grpcStatus returns the HTTP status that stands for the grpc-status in headers or trailers, and whether there is one.
// A missing or unknown one is a server error.
func grpcStatus(h http.Header) (status int, present bool) {
	byCode := [...]int{200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401}
	values := h["Grpc-Status"]
	if len(values) == 0 || values[0] == "" { // as in most headers, and the parser's error would be allocated
		return http.StatusInternalServerError, false
	}
	code, err := strconv.ParseUint(values[0], 10, 8)
	if err != nil || int(code) >= len(byCode) {
		return http.StatusInternalServerError, true
	}
	return byCode[code], true
}

// judge counts a response for or against its host. As in Envoy, a grpc-status in the headers displaces the HTTP
// status, while one in the trailers decides only between the host's counts of successes and errors.
func (x *trip) judge(req *http.Request, resp *http.Response) {
	p, status := x.pick, resp.StatusCode
	p.readLoad(resp.Header)
	if status == http.StatusOK && isGRPC(req.Header) {
		var present bool
		status, present = grpcStatus(resp.Header)
		if !present && resp.Body != http.NoBody {
			p.answered(resp.StatusCode, resp.Header)
			x.call = true
			return
		}
	}
	if p.answered(status, resp.Header) {
		p.host.usage().succeeded.Add(1)
	}
}

// judgeCall counts a gRPC call whose body has ended, or been reset.
func (x *trip) judgeCall() {
	if status, _ := grpcStatus(*x.trailer); status < http.StatusInternalServerError {
		x.pick.host.usage().succeeded.Add(1)
	} else {
		x.pick.host.usage().failed.Add(1)
	}
}
