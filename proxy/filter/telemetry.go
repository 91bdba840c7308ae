package filter

import (
	"net/netip"
	"time"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/stream"
)

// TelemetryContext is what the builder of a log's sink, a log's filter or a tracer may ask for.
type TelemetryContext struct {
	*lds.FilterContext
	// Report stands at the typed_config. A lack closes nothing: it is reported, and what was built is not used.
	Report config.Report
	// Operators are those that the definitions add to the formats of logs.
	Operators stream.Operators
}

// Tracer takes the spans of a connection manager's requests.
type Tracer struct {
	// Headers lists the ways in which a trace passes between processes. The first that a request has is read, and all are written.
	Headers []TraceHeaders
	// ShortIDs gives a new trace an ID of 64 bits, not 128.
	ShortIDs bool
	// SharesSpans gives a server's span the ID of its client's, as Zipkin does.
	SharesSpans bool
	// Sample, if set, decides in place of the caller and the connection manager.
	Sample func(traceID string, caller Sampling) bool
	// Start is given each span that is sampled, when it has its IDs and its start. It may change the IDs. It returns what
	// to call when the span is complete, or nil if the span is not sampled after all. Neither may block.
	Start func(*Span) (end func())
}

// TraceHeaders is a way to name a trace in a request's headers.
type TraceHeaders uint8

// The ways to name a trace.
const (
	W3C TraceHeaders = iota // traceparent and tracestate
	B3                      // x-b3-traceid and its like; the single header b3 is only read
)

// Sampling is what a request's headers say about recording it.
type Sampling uint8

// What a caller may have decided.
const (
	Undecided Sampling = iota
	Sampled
	NotSampled
)

// Span is a request's way through the proxy, or one attempt at a host. Its text is valid UTF-8.
type Span struct {
	// The IDs are hexadecimal in lower case. A span's has 16 digits, and a trace's 16 or 32. A root has no ParentID.
	TraceID, ID, ParentID string
	// State is the caller's tracestate.
	State string
	// Client says that the span is of a request going out. Shared says that the caller's span has the same ID.
	Client, Shared bool
	// Local is the address at which the request arrived, if it has one.
	Local netip.AddrPort

	Name       string
	Start, End time.Time
	Tags       []Tag
	// Failed says that there was no response, or one that blames the server.
	Failed bool
}

// Tag is an attribute of a span or of a log's entry.
type Tag struct{ Key, Value string }
