package upstream

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
)

// maxBlocked bounds the goroutines that a blocked policy can hold in one version of a cluster.
const maxBlocked = 1024

var errPolicyBlocked = fmt.Errorf("the policy blocks: %d calls of it have not returned", maxBlocked)

// watchdog notices that a call of a program's own policy does not return. Go cannot stop the call, so the watchdog reports it, and
// keeps others from piling up behind it.
//
// Calls are counted by the period in which they began. One that is still under way at the end of the next is overdue. The timer
// runs only after calls.
type watchdog struct {
	set            *balanced
	timer          *time.Timer
	calls          [2]atomic.Int64 // under way, by the parity of their period
	period         atomic.Uint32
	armed, overdue atomic.Bool
}

// enterPolicy counts a call of a foreign policy. Unless it fails, subtract 1 from the result when the call has returned.
func (b *balanced) enterPolicy() (*atomic.Int64, error) {
	w := ensure(&b.watchdog, func() *watchdog {
		w := &watchdog{set: b}
		w.timer = time.AfterFunc(guard.Limit, w.endPeriod)
		w.timer.Stop()
		return w
	})
	if w.overdue.Load() && w.calls[0].Load()+w.calls[1].Load() >= maxBlocked {
		return nil, errPolicyBlocked
	}
	calls := &w.calls[w.period.Load()%2]
	calls.Add(1)
	w.arm()
	return calls, nil
}

func (w *watchdog) arm() {
	if !w.armed.Load() && !w.armed.Swap(true) {
		w.timer.Reset(guard.Limit)
	}
}

// endPeriod lets the period go on for as long as a call of the one before does.
func (w *watchdog) endPeriod() {
	period := w.period.Load()
	blocked := w.calls[(period+1)%2].Load()
	if wasOverdue := w.overdue.Swap(blocked > 0); blocked > 0 && !wasOverdue {
		w.set.manager.options.Logger.Error("a cluster's policy blocks, and holds the requests that have called it",
			"cluster", w.set.name, "calls", blocked, "error", guard.ErrSlow)
	}
	if blocked == 0 {
		w.period.Add(1)
	}
	w.armed.Store(false)
	if blocked == 0 && w.calls[period%2].Load() > 0 {
		w.arm()
	}
}

// inform calls a method by which the policy learns. A fault in it is logged, and costs the request nothing more.
func (v *Version) inform(method string, call func()) {
	_, err := guard.Call(func() (struct{}, error) {
		if b := v.balanced(); b != nil && v.policy.Foreign {
			calls, err := b.enterPolicy()
			if err != nil {
				return struct{}{}, err
			}
			defer calls.Add(-1)
		}
		call()
		return struct{}{}, nil
	})
	if err != nil {
		v.extensionFailed(fmt.Errorf("the policy's %s: %w", method, err))
	}
}
