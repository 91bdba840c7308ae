package upstream

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
)

// Attempt is one use of a pick by RoundTrip or Dial, once it is over. Each retry of a request is another.
type Attempt struct {
	// Cluster is the name of the cluster that has the host. After a pick from an aggregate, that is the member.
	Cluster string
	Host    *Host
	// Request is nil for Dial. It is only for reading, and only until the hook returns.
	Request *http.Request
	// Began is when RoundTrip or Dial was called.
	Began time.Time
	// ToResponse is how long the head of the response took, with any wait for a connection. It is 0 if none came.
	ToResponse time.Duration
	// Duration lasts until the response's body has ended or was closed, or until Dial has returned.
	Duration time.Duration
	// Status is the response's, or 0 if there is none.
	Status int
	// Err is what RoundTrip, a read of the body or Dial failed with. It matches [context.Canceled] if the body was closed
	// before its end.
	Err error
}

var errClosedEarly = fmt.Errorf("the response was closed before its end: %w", context.Canceled)

// clock is cheaper than [time.Now], which also reads the wall clock.
func (m *Manager) clock() time.Duration { return time.Since(m.made) }

// report completes an attempt that began and ended at these readings of the manager's clock, and gives it to the hook.
func (p Pick) report(a Attempt, began, ended time.Duration) {
	v := p.version
	hook := v.manager.options.OnAttempt
	if hook == nil {
		return
	}
	a.Cluster, a.Host, a.Began, a.Duration = v.name, p.host, time.Now().Add(began-ended), ended-began
	tell(v, hook, a)
}

// tell is apart from report so that the attempt stays off the heap when there is no hook.
func tell(v *Version, hook func(Attempt), a Attempt) {
	if err := guard.Run(func() { hook(a) }); err != nil {
		v.extensionFailed(fmt.Errorf("OnAttempt: %w", err))
	}
}

type answeredKey struct{}

// TrackHost returns a context for a request, and a function that says which host has last answered under that context, or
// nil if none has. It works through an [http.Client] and any other wrapper of a cluster's RoundTrip.
func TrackHost(ctx context.Context) (_ context.Context, answered func() *Host) {
	latest := new(atomic.Pointer[Host])
	return context.WithValue(ctx, answeredKey{}, latest), latest.Load
}

func noteAnswer(ctx context.Context, h *Host) {
	if latest, ok := ctx.Value(answeredKey{}).(*atomic.Pointer[Host]); ok {
		latest.Store(h)
	}
}
