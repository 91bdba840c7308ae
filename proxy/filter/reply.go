package filter

import (
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/proxy/stream"
)

// Reply is a response that the proxy makes itself. The router applies local_reply_config to it, and gives a gRPC client
// status 200 with grpc-status and grpc-message. It does not change a Reply, so one may serve many requests.
//
// A request's body that a filter has put in place may fail with a *Reply, and the client then gets that.
type Reply struct {
	Status int
	// Body is text/plain unless Header or the route says otherwise.
	Body   string
	Header http.Header
	// Details says why, for %RESPONSE_CODE_DETAILS%, such as "rbac_access_denied_matched_policy[none]".
	Details string
	// Flag may be empty.
	Flag stream.Flag
	// GRPC is the status for a gRPC client. If it is nil, the one that goes with Status is sent.
	GRPC *codes.Code

	// Response, if set, is sent as if a host had sent it, and only Details and Flag count beside it. It serves one request.
	Response *http.Response
}

// Error returns the status and the details.
func (r *Reply) Error() string { return "local reply " + strconv.Itoa(r.Status) + ": " + r.Details }
