package tracing

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"

	"github.com/hearth/hearth/proxy/filter"
)

const (
	traceparent = "Traceparent"
	tracestate  = "Tracestate"
	b3Single    = "B3"
	b3Trace     = "X-B3-Traceid"
	b3Span      = "X-B3-Spanid"
	b3Parent    = "X-B3-Parentspanid"
	b3Sampled   = "X-B3-Sampled"
	b3Flags     = "X-B3-Flags"

	traceparentLength = 55
)

// SetHeader sets a header by its canonical name.
type SetHeader func(h http.Header, name, value string)

// spanContext is what passes between processes. It has both a trace and a span, or neither.
type spanContext struct {
	trace, span, parent string
	sampling            filter.Sampling
	text                string // the same as a traceparent, if that is at hand
}

func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func isHex(s string) bool {
	for _, c := range []byte(s) {
		if (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return false
		}
	}
	return true
}

func isID(s string, digits int) bool {
	return len(s) == digits && isHex(s) && strings.Trim(s, "0") != ""
}

// read takes headers that are malformed for absent.
func read(ways []filter.TraceHeaders, h http.Header) (c spanContext) {
	for _, way := range ways {
		if way == filter.B3 {
			c = readB3(h)
		} else if values := h[traceparent]; len(values) == 1 {
			c = readTraceparent(values[0])
		}
		if c != (spanContext{}) {
			break
		}
	}
	return c
}

// readTraceparent reads version-trace-span-flags. A later version may have more behind that.
func readTraceparent(s string) spanContext {
	if len(s) < traceparentLength || s[2] != '-' || s[35] != '-' || s[52] != '-' {
		return spanContext{}
	}
	version, flags, rest := s[:2], s[53:traceparentLength], s[traceparentLength:]
	c := spanContext{trace: s[3:35], span: s[36:52], sampling: filter.NotSampled}
	if !isHex(version) || version == "ff" || !isHex(flags) || !isID(c.trace, 32) || !isID(c.span, 16) || rest != "" && (version == "00" || rest[0] != '-') {
		return spanContext{}
	}
	if strings.Contains("13579bdf", flags[1:]) {
		c.sampling = filter.Sampled
	}
	return c
}

func readB3(h http.Header) spanContext {
	c := spanContext{trace: first(h, b3Trace), span: first(h, b3Span), parent: first(h, b3Parent)}
	decision := first(h, b3Sampled)
	if single := first(h, b3Single); len(single) == 1 {
		c, decision = spanContext{}, single
	} else if single != "" { // trace-span-decision-parent, of which the last two may be missing
		c.trace, single, _ = strings.Cut(single, "-")
		c.span, single, _ = strings.Cut(single, "-")
		decision, c.parent, _ = strings.Cut(single, "-")
	}
	if !isID(c.trace, 16) && !isID(c.trace, 32) || !isID(c.span, 16) || c.parent != "" && !isID(c.parent, 16) {
		c = spanContext{}
	}
	switch {
	case decision == "1" || decision == "true" || decision == "d" || first(h, b3Flags) == "1":
		c.sampling = filter.Sampled
	case decision == "0" || decision == "false":
		c.sampling = filter.NotSampled
	}
	return c
}

func (c spanContext) write(ways []filter.TraceHeaders, h http.Header, set SetHeader) {
	decision := "0"
	if c.sampling == filter.Sampled {
		decision = "1"
	}
	for _, way := range ways {
		if way == filter.W3C {
			if c.text == "" {
				c.text = "00-" + strings.Repeat("0", 32-len(c.trace)) + c.trace + "-" + c.span + "-0" + decision
			}
			set(h, traceparent, c.text)
			continue
		}
		if len(first(h, b3Single)) > 1 { // the caller's form, which may be the only one that the next hop reads
			for _, name := range [...]string{b3Trace, b3Span, b3Parent, b3Sampled} {
				delete(h, name)
			}
			set(h, b3Single, strings.TrimSuffix(c.trace+"-"+c.span+"-"+decision+"-"+c.parent, "-"))
			continue
		}
		delete(h, b3Single)
		delete(h, b3Parent)
		set(h, b3Trace, c.trace)
		set(h, b3Span, c.span)
		set(h, b3Sampled, decision)
		if c.parent != "" {
			set(h, b3Parent, c.parent)
		}
	}
}

// stock holds strings of traceparents, end to end.
var stock = sync.Pool{New: func() any { return new(string) }}

// newContext returns random IDs that are not sampled.
func newContext() spanContext {
	const atOnce = 128
	ready := stock.Get().(*string)
	defer stock.Put(ready)
	if *ready == "" {
		text := make([]byte, 0, atOnce*traceparentLength)
		for range atOnce {
			text = appendID(appendID(append(text, "00-"...)))
			text = append(appendID(append(text, '-')), "-00"...)
		}
		*ready = string(text)
	}
	text := (*ready)[:traceparentLength]
	*ready = (*ready)[traceparentLength:]
	return spanContext{trace: text[3:35], span: text[36:52], sampling: filter.NotSampled, text: text}
}

func appendID(text []byte) []byte {
	var id [8]byte
	binary.BigEndian.PutUint64(id[:], max(rand.Uint64(), 1))
	return hex.AppendEncode(text, id[:])
}
