package tracing

import (
	"cmp"
	"net/http"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

const decoratorHeader = "X-Envoy-Decorator-Operation"

var plainRoute Route

// Request is the tracing of one request. Until Begin, its methods do nothing.
type Request struct {
	config        *Config
	route         *Route
	caller        spanContext // as it came
	id            string      // the request's, as it came
	renamed       string      // the name that the neighbour's decorator has given the span
	span, attempt *span       // nil unless the request is sampled
}

type span struct {
	filter.Span
	end func()
}

// Begin decides whether a request that has been routed is sampled, and tells the next hop. The route may be nil. Edge says
// that the request comes from outside.
func (t *Request) Begin(c *Config, route *Route, info *stream.Info, edge bool, set SetHeader) {
	t.config, t.route = c, cmp.Or(route, &plainRoute)
	h := info.Request.Header
	t.caller, t.id = read(c.tracer.Headers, h), first(h, "X-Request-Id")
	c.stats.byReason[t.sample("", info, edge, set)].Add(1)
	if !c.outbound {
		t.renamed = first(h, decoratorHeader)
		delete(h, decoratorHeader)
	} else if t.route.propagates {
		set(h, decoratorHeader, t.route.decorator)
	}
}

// Reroute takes over another route, which may be nil, and samples anew if that has other settings. The request stays counted
// under its first reason.
func (t *Request) Reroute(route *Route, info *stream.Info, edge bool, set SetHeader) {
	if t.config == nil {
		return
	}
	h, was := info.Request.Header, t.route
	t.route = cmp.Or(route, &plainRoute)
	if t.config.outbound && t.route.propagates {
		set(h, decoratorHeader, t.route.decorator)
	} else if t.config.outbound && was.propagates {
		delete(h, decoratorHeader)
	}
	if t.route.own == was.own {
		return
	}
	if id := first(h, "X-Request-Id"); len(id) == uuidLength && len(t.id) == uuidLength && id[reasonAt+1:] == t.id[reasonAt+1:] {
		set(h, "X-Request-Id", t.id) // or the first decision would pass for an earlier proxy's
	}
	t.sample(info.Trace.ID, info, edge, set)
}

// sample decides under the present route, and begins or drops the span. Trace is the ID from an earlier decision, if any.
func (t *Request) sample(trace string, info *stream.Info, edge bool, set SetHeader) reason {
	c, caller := t.config, t.caller
	h, tracer := info.Request.Header, c.tracer
	why, barred := c.choose(cmp.Or(t.route.own, &c.settings), info, edge, set)
	next := caller
	if caller.trace == "" {
		next = newContext()
		if tracer.ShortIDs {
			next.trace, next.text = next.trace[16:], ""
		}
		if trace != "" {
			next.trace, next.text = trace, ""
		}
	}
	sampled := caller.sampling == filter.Sampled || caller.sampling == filter.Undecided && why != untraced
	if tracer.Sample != nil {
		sampled = tracer.Sample(next.trace, caller.sampling)
	}
	if barred && tracer.Headers[0] == filter.W3C { // as in Envoy, B3's decision stands
		sampled = false
	}
	hadSpan := t.span != nil
	if sampled && hadSpan {
		info.Trace.Forced = why == byService
		return why
	}
	t.span, next.sampling = nil, filter.NotSampled
	if sampled {
		next = t.beginSpan(caller, next, info)
	}
	info.Trace = stream.Trace{ID: next.trace, Forced: why == byService}
	if t.span != nil {
		info.Trace.Span = t.span.ID
	}
	if c.propagates && (t.span != nil || hadSpan || caller.sampling != filter.NotSampled) { // otherwise the headers say it already
		if caller.trace == "" && tracer.Headers[0] == filter.W3C {
			delete(h, tracestate) // it belongs to no trace
		}
		next.write(tracer.Headers, h, set)
	}
	return why
}

// beginSpan returns the context for the next hop.
func (t *Request) beginSpan(caller, next spanContext, info *stream.Info) spanContext {
	c := t.config
	s := filter.Span{TraceID: next.trace, ID: next.span, Client: c.outbound && !c.Children, Local: info.Peer.Local, Start: info.Start}
	switch {
	case caller.trace == "":
	case c.tracer.SharesSpans && !c.outbound:
		s.ParentID, s.Shared = caller.parent, true
	default:
		s.ID, s.ParentID, s.State = newContext().span, caller.span, telemetry.Text(first(info.Request.Header, tracestate))
	}
	s.Name = t.name(info)
	t.span = c.start(s)
	if t.span == nil {
		return next
	}
	return t.span.context()
}

func (s *span) context() spanContext {
	return spanContext{trace: s.TraceID, span: s.ID, parent: s.ParentID, sampling: filter.Sampled}
}

// start returns nil if the tracer declines the span.
func (c *Config) start(described filter.Span) *span {
	begun := &span{Span: described}
	c.survive(func() { begun.end = c.tracer.Start(&begun.Span) })
	if begun.end == nil {
		return nil
	}
	return begun
}

func (c *Config) finish(s *span) {
	s.End = time.Now()
	c.survive(s.end)
}

func (c *Config) survive(call func()) {
	if p := guard.Run(call); p != nil {
		p.Log(c.logger, "a tracer panicked")
	}
}

// Sampled reports whether the request has a span.
func (t *Request) Sampled() bool { return t.span != nil }

// Attempt notes that the request is about to go to info.Host. An earlier attempt is over.
func (t *Request) Attempt(info *stream.Info, set SetHeader) {
	if t.span == nil || !t.config.Children {
		return
	}
	t.Abandon(nil)
	s := filter.Span{
		TraceID: t.span.TraceID, ID: newContext().span, ParentID: t.span.ID, State: t.span.State, Client: true, Local: t.span.Local,
		Name: t.attemptName(info), Start: time.Now(), Tags: attemptTags(info),
	}
	t.attempt = t.config.start(s)
	if t.attempt != nil && t.config.propagates {
		t.attempt.context().write(t.config.tracer.Headers, info.Request.Header, set)
	}
}

// Abandon ends the latest attempt, whose response is nil if it got none.
func (t *Request) Abandon(resp *http.Response) {
	if t.attempt == nil {
		return
	}
	status := 0
	if resp != nil {
		status = resp.StatusCode
	}
	t.attempt.noteStatus(status)
	t.config.finish(t.attempt)
	t.attempt = nil
}

// Respond exchanges decorators with the neighbour, through the head of the response.
func (t *Request) Respond(info *stream.Info, set SetHeader) {
	if t.config == nil {
		return
	}
	h := info.Response
	if t.config.outbound {
		t.renamed = first(h, decoratorHeader)
		delete(h, decoratorHeader)
	} else if t.route.propagates && t.renamed == "" {
		set(h, decoratorHeader, t.route.decorator)
	}
	if id := first(info.Request.Header, "X-Request-Id"); id != "" && info.Request.Header["X-Envoy-Force-Trace"] != nil {
		set(h, "X-Request-Id", id)
	}
}

// End completes the spans of a request that is over.
func (t *Request) End(info *stream.Info) {
	if t.span == nil {
		return
	}
	if info.HealthCheck {
		t.config.stats.healthCheck.Add(1)
		return
	}
	if t.attempt != nil {
		t.attempt.noteOutcome(info)
		t.config.finish(t.attempt)
	}
	s := t.span
	s.Name = t.name(info)
	t.config.describe(s, info)
	s.Tags = t.config.tags.Apply(s.Tags, info)
	if t.route.own != nil {
		s.Tags = t.route.own.tags.Apply(s.Tags, info)
	}
	t.config.finish(s)
}
