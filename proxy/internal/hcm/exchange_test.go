package hcm

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"

	"github.com/hearth/hearth/proxy/internal/stream"
)

// An alarm that an earlier request has set can ring at any moment, so the race detector must see a finished clock.
func TestAlarmMayRingAsARequestBegins(t *testing.T) {
	c := &conn{m: new(manager), peer: new(stream.Peer)}
	begun := make(chan struct{})
	go func() {
		defer close(begun)
		newExchange(c, httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}()
	for taken := false; !taken; runtime.Gosched() {
		c.keeper.Lock()
		taken = c.keeper.current != nil
		c.keeper.Unlock()
	}
	c.keeper.fire()
	<-begun
	if clock := c.keeper.current; clock.start.IsZero() || !c.keeper.at.IsZero() {
		t.Errorf("a request without limits began at %v, and has an alarm at %v", clock.start, c.keeper.at)
	}
}
