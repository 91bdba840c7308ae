package tracing

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/stream"
)

const unsampled = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00"

// AllocsPerRun rounds down, so the text that is made once for 128 new traces does not show.
func TestRequestThatIsNotSampledAllocatesNothing(t *testing.T) {
	for _, way := range []filter.TraceHeaders{filter.W3C, filter.B3} {
		for _, caller := range []http.Header{nil, {traceparent: {unsampled}, b3Sampled: {"0"}}} {
			c := &Config{
				settings: settings{overall: config.Always}, tracer: &filter.Tracer{Headers: []filter.TraceHeaders{way}},
				propagates: true, byRequestID: true, packsReason: true, Children: true,
			}
			c.stats.byReason[untraced] = new(atomic.Uint64)
			h, id, route := http.Header{}, []string{"000003e7-0000-4000-8000-000000000000"}, &Route{decorator: "name", propagates: true}
			info := &stream.Info{Request: &http.Request{Header: h}, Response: http.Header{}}
			var room [8]string // as the router has
			if n := testing.AllocsPerRun(1000, func() {
				clear(h)
				h["X-Request-Id"], h[traceparent], h[b3Sampled] = id, caller[traceparent], caller[b3Sampled]
				free := room[:]
				set := func(h http.Header, name, value string) { free[0], h[name], free = value, free[:1], free[1:] }
				var r Request
				r.Begin(c, route, info, false, set)
				r.Attempt(info, set)
				r.Respond(info, set)
				r.End(info)
			}); n > 0 {
				t.Errorf("way %d with %v: %v allocations", way, caller, n)
			}
			if got := read(c.tracer.Headers, h); got.sampling != filter.NotSampled {
				t.Errorf("way %d with %v: the next hop reads %+v", way, caller, got)
			}
		}
	}
}

// Whatever is read has IDs that a collector takes, and is read again after it was written.
func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{unsampled, "cc" + unsampled[2:] + "-more", unsampled + "-", unsampled[3:52] + "-d-b7ad6b7169203332", "0", "--"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, way := range []filter.TraceHeaders{filter.W3C, filter.B3} {
			ways, h := []filter.TraceHeaders{way}, http.Header{traceparent: {text}, b3Single: {text}}
			c := read(ways, h)
			if c.trace == "" || c.sampling == filter.Undecided {
				continue
			}
			c.write(ways, h, http.Header.Set)
			if again := read(ways, h); again != c || !isID(c.trace, len(c.trace)) || !isID(c.span, 16) {
				t.Errorf("%q is read as %+v, and then as %+v", text, c, again)
			}
		}
	})
}

func TestRerouteSamplesAnew(t *testing.T) {
	always, never := &Route{own: &settings{random: config.Always, overall: config.Always}}, &Route{own: &settings{overall: config.Always}}
	for _, way := range []filter.TraceHeaders{filter.W3C, filter.B3} {
		for _, routes := range [][2]*Route{{always, never}, {never, always}} {
			c := &Config{
				tracer:     &filter.Tracer{Headers: []filter.TraceHeaders{way}, Start: func(*filter.Span) func() { return func() {} }},
				propagates: true, byRequestID: true, packsReason: true,
			}
			counted := new(atomic.Uint64)
			c.stats.byReason[untraced], c.stats.byReason[byChance] = counted, counted
			h := http.Header{"X-Request-Id": {"000003e7-0000-4000-8000-000000000000"}}
			info := &stream.Info{Request: &http.Request{Header: h}, Peer: new(stream.Peer)}
			var r Request
			r.Begin(c, routes[0], info, false, http.Header.Set)
			trace := info.Trace.ID
			r.Reroute(routes[1], info, false, http.Header.Set)

			want, next := routes[1] == always, read(c.tracer.Headers, h)
			marked := h.Get("X-Request-Id")[reasonAt] == '9'
			if r.Sampled() != want || (next.sampling == filter.Sampled) != want || marked != want || next.trace != trace || counted.Load() != 1 {
				t.Errorf("way %d, to be sampled %t: sampled %t, counted %d times, trace %s, headers %v", way, want, r.Sampled(), counted.Load(), trace, h)
			}
		}
	}
}
