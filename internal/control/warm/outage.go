package warm

import (
	"errors"
	"time"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/xds"
)

// While start-up runs on the xDS cache, a source gets this long to supply what the cache lacks. Each is longer than the
// source's own cache takes to serve.
const (
	failedPatience = 2 * time.Second
	silentPatience = 5 * time.Second
	outageTick     = time.Second
)

var errNotCached = errors.New("its source does not answer, and the xDS cache does not hold it")

// watchOutage keeps a start from the cache from waiting for what cannot come. Secrets are never cached, so one TLS
// listener would otherwise keep every port closed until the control plane is back.
func (e *Env) watchOutage() {
	e.outage = e.Loop.AfterFunc(outageTick, func() {
		if e.Phase() == initmgr.Ready {
			return
		}
		if e.updating.Load() == 0 && e.Sources.FromCache() { // an update under way may bring what is missing
			now := time.Now()
			for _, c := range e.candidates {
				for _, n := range c.needs {
					n.giveUpIfCutOff(now)
				}
			}
		}
		e.watchOutage()
	})
}

// giveUpIfCutOff does nothing: without the first response there is nothing to serve, and other tasks need no source.
func (*task) giveUpIfCutOff(time.Time) {}

func (u *Usage[T]) giveUpIfCutOff(now time.Time) {
	if e := u.entry; e != nil && e.subscribed && e.state.Wire == nil && e.state.Err == nil && e.stream.cutOff(now) {
		u.missed(errNotCached)
	}
}

// cutOff says whether the source has had its time, and has failed or has never answered.
func (s *stream[T]) cutOff(now time.Time) bool {
	waited := now.Sub(s.asked)
	if s.sub == nil || waited < failedPatience {
		return false
	}
	status := s.client.Status()
	return errors.Is(status.LastError, xds.ErrStream) || status.LastResponse.IsZero() && waited >= silentPatience
}
