package health

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/upstream/extension"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// patience is how long a probe may outlast its context before it is given up.
const patience = time.Second

var errStuck = errors.New("the checker does not return")

// outcome is one check. With an error, the verdict is zero.
type outcome struct {
	extension.Verdict
	err      error
	timedOut bool
	passive  bool // it was a response to ordinary traffic
}

func (o outcome) passed() bool { return o.err == nil && o.Failure == "" }

// ours reports whether the check failed for what this process lacks, and so says nothing about the host.
func (o outcome) ours() bool { return o.err != nil && pool.IsLocalFault(o.err) }

func (o outcome) reason() string {
	switch {
	case o.timedOut && !errors.Is(o.err, errStuck):
		return "timed out"
	case o.err != nil:
		return o.err.Error()
	}
	return o.Failure
}

// attempt is one check under way, off the loop.
type attempt struct {
	checker *Checker
	dial    Dial
	target  extension.Target
	ended   chan struct{} // closed when the probe has returned

	mu   sync.Mutex
	link *extension.Link
	over bool // any connection is to be closed
}

// run makes the check, and returns the connection to keep for the next. It returns soon after ctx ends, whatever the
// probe does.
func (a *attempt) run(ctx context.Context) (outcome, *extension.Link) {
	var o outcome
	var kept *extension.Link
	go func() {
		defer close(a.ended)
		o = a.probe(ctx)
		kept = a.finish(o.err == nil && a.checker.config.reuse)
	}()
	select {
	case <-a.ended:
		return o, kept
	case <-ctx.Done():
	}
	a.interrupt()
	select {
	case <-a.ended:
		return o, kept
	case <-time.After(patience):
		return outcome{err: errStuck, timedOut: true}, nil
	}
}

// probe goes on with a new connection if a kept one turns out to be dead, which says nothing about the host.
func (a *attempt) probe(ctx context.Context) outcome {
	for {
		target, reused := a.target, false
		target.Connect = func() (*extension.Link, error) {
			l, err := a.connect(ctx)
			reused = err == nil && l.Reused
			return l, err
		}
		verdict, err := guard.Call(func() (extension.Verdict, error) { return a.checker.config.probe.Check(ctx, target) })
		if err == nil {
			return outcome{Verdict: verdict}
		}
		if deadline, _ := ctx.Deadline(); !reused || ctx.Err() != nil {
			return outcome{err: err, timedOut: !time.Now().Before(deadline)} // a dialer may see the deadline before the context does
		}
		a.mu.Lock()
		dead := a.link
		a.link = nil
		a.mu.Unlock()
		closeLink(dead)
	}
}

func (a *attempt) connect(ctx context.Context) (*extension.Link, error) {
	a.mu.Lock()
	kept := a.link
	a.mu.Unlock()
	if kept != nil {
		return kept, nil
	}
	config := a.checker.config
	conn, err := a.dial(ctx, tlsconf.Peer{ALPN: config.alpn, DefaultALPN: config.probe.ALPN})
	if err != nil {
		return nil, err
	}
	l := &extension.Link{Conn: conn}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over || a.link != nil {
		closeSocket(l)
		return nil, fmt.Errorf("the check is over: %w", context.Canceled)
	}
	a.link = l
	return l, nil
}

// interrupt ends the calls in which the probe is blocked.
func (a *attempt) interrupt() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.over = true
	closeSocket(a.link)
}

// finish follows the probe. It returns the connection if that may be kept, and otherwise closes it.
func (a *attempt) finish(keep bool) *extension.Link {
	a.mu.Lock()
	l, interrupted := a.link, a.over
	a.link, a.over = nil, true
	a.mu.Unlock()
	if l == nil || !keep || interrupted || l.Spent {
		closeLink(l)
		return nil
	}
	l.Reused = true
	return l
}

// closeLink closes a link that no probe is using, and what the probe keeps with it. It must not run on the loop. A nil link
// does nothing.
func closeLink(l *extension.Link) {
	if l == nil {
		return
	}
	closeSocket(l)
	if session, ok := l.Session.(io.Closer); ok {
		_ = guard.Run(func() { _ = session.Close() }) // the link is given up either way
	}
}

// dropLink is closeLink for the loop. The socket is closed when it returns.
func (c *Checker) dropLink(l *extension.Link) {
	closeSocket(l)
	if l != nil && l.Session != nil && !c.Loop.Go(func(context.Context) { closeLink(l) }) {
		go closeLink(l)
	}
}

// closeSocket never blocks, and so leaves out TLS's closing alert. A nil link does nothing.
func closeSocket(l *extension.Link) {
	if l == nil {
		return
	}
	if secure, ok := l.Conn.(*tls.Conn); ok {
		secure.NetConn().Close()
	} else {
		l.Close()
	}
}
