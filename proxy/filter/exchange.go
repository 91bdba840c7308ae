package filter

import (
	"context"
	"time"

	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/proxy/stream"
	"github.com/hearth/hearth/upstream"
)

// Exchange is one request and its response. It may be used only by hooks, and not after End.
type Exchange struct {
	// Info has the request, its peer, route, cluster and host, and its metadata and filter state.
	stream.Info
	// Hint goes with each pick of a host. The router adds the route's subset, hash and priority where no filter has set one.
	Hint upstream.Hint
	// Router is set by whoever runs the hooks.
	Router

	slots     []slotValue
	slotsRoom [2]slotValue
}

// Router is what a filter may ask of the router.
type Router interface {
	// Reroute matches the request as it now stands against the route table again, as after Envoy's clearRouteCache. The
	// filters that follow are those of the new route; those before do not run again. Only a Request hook may call it.
	Reroute()
}

// Context returns the request's context, which ends when the client goes or a timeout strikes. What a hook returns after
// that is dropped, and the client is told of the timeout. It need not end with an exchange that goes well: End says that.
func (x *Exchange) Context() context.Context { return x.Request.Context() }

// Sleep waits for d, or until the context ends. It reports whether the exchange goes on.
func (x *Exchange) Sleep(d time.Duration) bool { return backoff.Sleep(x.Context(), d) }

// Slot gives a filter a value of its own in each exchange, to carry from one hook to the next. A slot is known by its
// address: make one for each configured filter, with new or as a field. The zero value is ready.
type Slot[T any] struct{ _ byte }

type slotValue struct{ slot, value any }

// Set stores the value for an exchange.
func (s *Slot[T]) Set(x *Exchange, value T) {
	for i := range x.slots {
		if x.slots[i].slot == s {
			x.slots[i].value = value
			return
		}
	}
	if x.slots == nil {
		x.slots = x.slotsRoom[:0]
	}
	x.slots = append(x.slots, slotValue{s, value})
}

// Get returns the value that was stored for an exchange, or the zero value.
func (s *Slot[T]) Get(x *Exchange) (value T) {
	for _, stored := range x.slots {
		if stored.slot == s {
			value, _ = stored.value.(T)
		}
	}
	return value
}
