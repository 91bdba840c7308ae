package xds

import (
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Update is what one response means to one watch, or what several mean if the callback has fallen behind. A
// wildcard or collection gets one for each response, even if it is empty; other watches only when it concerns their
// names. A name is in at most one of its lists.
type Update[T any] struct {
	// Changed holds the resources that are new, or whose bytes differ from those last accepted. After a name is
	// rejected, removed, or unsubscribed and subscribed again, and after [ErrTooLarge], its next delivery is always here.
	Changed []Resource[T]
	// Unchanged names the resources that were sent again with the bytes that this watch last accepted.
	Unchanged []string
	// Removed names the resources that were deleted or have expired, and awaited ones that the server says do not
	// exist. They stay subscribed.
	Removed []string
	// First is true for the watch's first update, not counting incomplete ones.
	First bool
	// Incomplete marks an answer to a wildcard that comes from a cache which lacks some resources. It says nothing of
	// those that it leaves out, and the watch is not synced by it.
	Incomplete bool
	// Version is the response's version_info or system_version_info.
	Version string
}

// Resource is one named resource.
type Resource[T any] struct {
	Name    string
	Version string // the resource's own in delta, where it may be empty; the response's in SotW
	Value   T
}

// ErrClosed is returned for a watch on a closed client.
var ErrClosed = errors.New("xds: the client is closed")

// ErrStream matches the error for a stream that could not be opened, or has ended. That error also wraps the cause,
// which is usually a gRPC status. The client tries again by itself.
var ErrStream = errors.New("xDS stream failed")

// ResourceError is the rejection of one resource. A callback rejects single resources by returning one, or several
// through [errors.Join]. They are offered again with back-off, unless Final or Applied is set.
type ResourceError struct {
	Name string
	Err  error
	// Final says that the same bytes would always be rejected, so that the client does not offer them again.
	Final bool
	// Applied says that the watch uses this version all the same, such as a listener with a part closed. It is NACKed,
	// but it replaces the version before in the cache, and is not offered again.
	Applied bool
}

// Error gives the name and the cause.
func (e *ResourceError) Error() string {
	if e.Err == nil {
		return e.Name + ": rejected"
	}
	return e.Name + ": " + e.Err.Error()
}

// Unwrap returns the cause.
func (e *ResourceError) Unwrap() error { return e.Err }

// serverError is an entry of a response's resource_errors.
type serverError struct {
	code    codes.Code
	message string
}

func (e *serverError) Error() string { return e.code.String() + ": " + e.message }

// GRPCStatus lets [status.Code] read the error.
func (e *serverError) GRPCStatus() *status.Status { return status.New(e.code, e.message) }

// Status is a snapshot of a client's connection.
type Status struct {
	Connected    bool      // a stream is open
	Failover     bool      // that stream goes to [Options.Failover]
	FromCache    bool      // some watch holds cached resources that the control plane has not yet confirmed
	LastResponse time.Time // zero if there has been none
	LastError    error     // the first resource error in that response, or the latest failure since, or nil
	ControlPlane string    // the identifier that the server last gave
	Pending      int       // requests that wait to be sent
	RateLimited  uint64    // how often [Options.RequestRate] has delayed a request
	NACKs        []NACK    // the latest 16 that differ, oldest first
}

// NACK is a rejection that was sent to the control plane.
type NACK struct {
	Time    time.Time // of the latest repeat
	TypeURL string
	Version string // of the rejected response
	Message string
}
