package upstream

import (
	"log/slog"
	"testing"
	"time"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// stalling is a policy whose method of one name blocks until release is closed.
type stalling struct {
	method  string
	release chan struct{}
}

func (s stalling) stall(method string) {
	if method == s.method {
		<-s.release
	}
}

func (s stalling) NewPicker(extension.Offer) extension.Picker { s.stall("NewPicker"); return s }
func (s stalling) Pick(extension.Request) int                 { s.stall("Pick"); return 0 }
func (s stalling) Observe(extension.Host, extension.Outcome)  { s.stall("Observe") }

// withStalling serves "odd" under the policy, and "web" under a built-in one.
func withStalling(t *testing.T, method string) (r rig, log *logLines, release func()) {
	policy, log := stalling{method, make(chan struct{})}, new(logLines)
	r = newRig(t, ManagerOptions{Logger: slog.New(slog.NewTextHandler(log, nil)), Extensions: Extensions{Policies: map[string]Policy{
		lb.Random: {Build: func(extension.Context, config.Report) extension.Balancing {
			return extension.Balancing{Algorithm: policy}
		}},
	}}})
	r.serve("odd", "lb_policy: RANDOM", static(at(a)))
	r.serve("web", static(at(b)))
	return r, log, func() { close(policy.release) }
}

func TestBlockedPolicyIsReportedAndBounded(t *testing.T) {
	for _, method := range []string{"Pick", "Observe"} {
		bubble.Test(t, func(t *testing.T) {
			r, log, release := withStalling(t, method)
			for range maxBlocked {
				go func() {
					p, _ := r.Cluster("odd").Pick(Hint{})
					p.Done(Result{})
				}()
			}
			pass(guard.Limit)
			wantEqual(t, "early reports", log.with("policy blocks"), 0)
			pass(guard.Limit)
			wantEqual(t, "reports", log.with("a cluster's policy blocks"), 1)
			_, err := r.Cluster("odd").Pick(Hint{})
			wantError(t, err, ErrExtension, errPolicyBlocked)
			r.wantPicks("web", b)

			release()
			pass(0)
			r.wantPicks("odd", a)
			pass(time.Minute)
			wantEqual(t, "reports in all", log.with("a cluster's policy blocks"), 1)
			wantEqual(t, "timer runs", r.Cluster("odd").serving.Load().balanced().watchdog.Load().armed.Load(), false)
		})
	}
}

func TestBlockedNewPickerFailsItsOwnRequestToo(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r, _, release := withStalling(t, "NewPicker")
		began := time.Now()
		_, err := r.Cluster("odd").Pick(Hint{})
		wantError(t, err, ErrExtension, guard.ErrSlow)
		wantEqual(t, "wait", time.Since(began), guard.Limit)
		release()
		pass(0)
		r.wantPicks("odd", a)
	})
}

func TestForeignPolicyAllocatesNothing(t *testing.T) {
	r, _, _ := withStalling(t, "")
	odd := r.Cluster("odd")
	wantEqual(t, "allocations", testing.AllocsPerRun(1000, func() {
		p, _ := odd.Pick(Hint{})
		p.Done(Result{})
	}), 0)
}
