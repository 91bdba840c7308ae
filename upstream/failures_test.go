package upstream

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

// logLines counts the lines that have a text.
type logLines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logLines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logLines) with(text string) int {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func TestFailureIsKeptAndLoggedOnceAMinute(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		log := new(logLines)
		r := newRig(t, ManagerOptions{Logger: slog.New(slog.NewTextHandler(log, nil)), Dial: refuseAll})
		r.serve("web", static(at("10.0.0.1")))
		web := r.Cluster("web")
		for range 4 {
			time.Sleep(25 * time.Second)
			_, err := web.Dial(t.Context())
			wantError(t, err, ErrConnect)
		}
		last := web.Hosts()[0].Host.LastFailure()
		wantEqual(t, "the last failure", errors.Is(last.Err, errNobodyHome) && last.At.Equal(time.Now()), true)
		wantEqual(t, "lines", log.with(errNobodyHome.Error()), 2)
	})
}

func TestChangesOfHealthAndPanicAreLogged(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		log := new(logLines)
		r := newRig(t, ManagerOptions{Logger: slog.New(slog.NewTextHandler(log, nil))})
		v := r.serve("web", "type: EDS, eds_cluster_config: {eds_config: {ads: {}}}")
		r.assign(v, hosts(at("10.0.0.1")))
		r.wantPicks("web", "10.0.0.1")
		web := r.Cluster("web")

		time.Sleep(time.Second)
		r.assign(v, hosts(at("10.0.0.1", "health_status: UNHEALTHY")))
		wantEqual(t, "lines about the host", log.with("listed as unhealthy"), 1)
		wantEqual(t, "since", web.Hosts()[0].Host.Since().Equal(time.Now()), true)
		wantEqual(t, "panic", web.InPanic() && log.with("is in panic") == 1, true)

		r.assign(v, hosts(at("10.0.0.1")))
		wantEqual(t, "lines about its return", log.with("takes traffic again"), 1)
		wantEqual(t, "the end of panic", !web.InPanic() && log.with("out of panic") == 1, true)

		r.assign(v, hosts(at("10.0.0.1", "health_status: DEGRADED")))
		wantEqual(t, "lines about degradation", log.with("host is listed as degraded"), 1)
		wantEqual(t, "a degraded host's condition", web.Hosts()[0].Host.Condition(), Serving)
		r.assign(v, hosts(at("10.0.0.1")))
		wantEqual(t, "lines about its end", log.with("no longer listed as degraded"), 1)
	})
}

func TestEveryWayToAHostKeepsItsFailure(t *testing.T) {
	for name, fail := range map[string]func(context.Context, Pick){
		"Connect": func(ctx context.Context, p Pick) {
			_, err := p.Host().Connect(ctx, Hint{})
			p.Done(Result{Err: err})
		},
		"a transport of the caller's": func(_ context.Context, p Pick) { p.Done(Result{Err: errNobodyHome}) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				log := new(logLines)
				r := newRig(t, ManagerOptions{Logger: slog.New(slog.NewTextHandler(log, nil)), Dial: refuseAll})
				r.serve("web", static(at("10.0.0.1")))
				p, err := r.Cluster("web").Pick(Hint{})
				must(t, err)
				fail(t.Context(), p)
				wantError(t, p.Host().LastFailure().Err, errNobodyHome)
				wantEqual(t, "lines", log.with(errNobodyHome.Error()), 1)
			})
		})
	}
}

func TestAskingAboutAnAbsentClusterLogsNothing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		log := new(logLines)
		r := newRig(t, ManagerOptions{Logger: slog.New(slog.NewTextHandler(log, nil))})
		wantError(t, r.Cluster("web").Err(), ErrUnknownCluster)
		wantError(t, r.Survey("web", Hint{}).Absent, ErrUnknownCluster)
		wantEqual(t, "lines", log.with("web"), 0)
	})
}

var errNobodyHome = errors.New("nobody is home")

func refuseAll(context.Context, string, string) (net.Conn, error) { return nil, errNobodyHome }

func TestChangeOfHealthInAnUnusedClusterIsLogged(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		log := new(logLines)
		r := newRig(t, ManagerOptions{Logger: slog.New(slog.NewTextHandler(log, nil))})
		v := r.serve("web", "type: EDS, eds_cluster_config: {eds_config: {ads: {}}}")
		r.assign(v, hosts(at(a), at(b)))
		r.assign(v, hosts(at(a), at(b, "health_status: UNHEALTHY")))
		wantEqual(t, "lines about health", log.with("health="), 1)
		wantEqual(t, "lines about the host", log.with(b+":80 health=UNHEALTHY"), 1)
	})
}
