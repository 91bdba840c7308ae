package xds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/internal/proto/xdswire"
)

// minStreamInterval paces the streams that the client replaces by itself.
const minStreamInterval = 100 * time.Millisecond

// errResync is one reason why the client ends a stream that works. The other is [xdswire.ErrAged].
var errResync = errors.New("the subscriptions need a new stream")

// stream is one stream of the transport. One goroutine receives and another sends, so that neither can block the other.
type stream struct {
	end      context.CancelCauseFunc
	work     chan struct{} // wakes the sender
	asked    bool          // a request has been made
	answered bool
	probe    probe

	// These belong to the receiver.
	names  map[*kind]map[uint64]string // see intake.name
	warned bool                        // of a type that was not asked for
}

// run keeps a stream open until the client is closed.
func (c *Client) run() {
	if c.opts.Start != nil {
		select {
		case <-c.opts.Start:
		case <-c.ctx.Done():
			return
		}
	}
	if c.cache != nil {
		c.cache.load()
		c.wg.Go(c.cache.run)
	}
	policy := backoff.Policy{Base: c.opts.BackoffBase, Max: c.opts.BackoffMax}
	retries, failures, failover := 0, 0, false
	for c.ctx.Err() == nil {
		began := time.Now()
		answered, err := c.serve(failover, probe{})
		if answered && !isOversize(err) && status.Code(err) != codes.ResourceExhausted { // what is too large will come again
			retries, failures = 0, 0
		}
		if c.ctx.Err() != nil {
			break
		}
		if errors.Is(err, errResync) || errors.Is(err, xdswire.ErrAged) {
			failover = failover && errors.Is(err, errResync)
			backoff.Sleep(c.ctx, minStreamInterval-time.Since(began))
			continue
		}
		c.lose(err)
		if _, unknown := errors.AsType[unblamed](err); unknown {
			c.probeEach(failover, retries)
			c.lose(err)
		}
		if !answered || failover {
			failures++
		}
		failover = c.failover != nil && !failover && failures >= 2
		if failover {
			backoff.Sleep(c.ctx, policy.Delay(1))
			continue
		}
		retries++
		c.backOff(policy.Delay(retries))
	}
	c.mu.Lock()
	defer c.unlock()
	c.status.Connected = false
}

func (c *Client) lose(cause error) {
	level := slog.LevelWarn
	if errors.Is(cause, io.EOF) {
		level, cause = slog.LevelInfo, errors.New("the server ended it")
	}
	c.mu.Lock()
	defer c.unlock()
	c.status.Connected = false
	c.fail(fmt.Errorf("%w: %w", ErrStream, cause), level)
	c.cache.setOffline(true)
}

// backOff waits for d, or until a failed connection has recovered: gRPC has a back-off of its own, and the two must not add up.
func (c *Client) backOff(d time.Duration) {
	if t, ok := c.primary.(grpcTransport); !ok || !t.awaitRecovery(c.ctx, d) {
		backoff.Sleep(c.ctx, d)
	}
}

// serve runs one stream to its end.
func (c *Client) serve(failover bool, p probe) (answered bool, err error) {
	ctx, end := context.WithCancelCause(c.ctx)
	defer end(nil)
	transport := c.primary
	if failover {
		transport = c.failover
	}
	s := &stream{end: end, probe: p, work: make(chan struct{}, 1), names: map[*kind]map[uint64]string{}}
	c.mu.Lock()
	c.cache.expect()
	c.mu.Unlock()
	rpc, err := transport.Open(ctx)
	if err != nil {
		return false, err
	}
	c.connect(s, failover)
	if age := min(c.opts.MaxStreamAge, 1<<62); age > 0 {
		jitter := rand.N(age/5+1) - age/10
		defer time.AfterFunc(age+jitter, func() { end(xdswire.ErrAged) }).Stop()
	}
	var sender sync.WaitGroup
	sender.Go(func() { c.send(ctx, s, rpc) })
	if p.kind != nil {
		limit := time.AfterFunc(p.patience, func() { end(errResync) })
		defer limit.Stop()
		err = c.receiveNext(s, rpc)
		limit.Reset(probeLinger)
	}
	for err == nil {
		err = c.receiveNext(s, rpc)
	}
	c.mu.Lock()
	if c.stream == s {
		if isOversize(err) && !c.blame(err) {
			err = unblamed{err}
		}
		c.replaceStream(err)
	}
	c.unlock()
	sender.Wait()
	return s.answered, context.Cause(ctx)
}

func (c *Client) connect(s *stream, failover bool) {
	c.mu.Lock()
	defer c.unlock()
	if failover != c.status.Failover { // the other server's versions mean nothing to this one
		for _, k := range c.kinds {
			k.inexact = true
			for _, e := range k.entries {
				if e.latest != nil {
					e.latest.foreign = true
				}
			}
		}
		c.later(slog.LevelInfo, "xDS stream goes to the other server", "failover", failover)
	}
	for _, k := range c.kinds {
		if k.tooLarge != nil || k == s.probe.kind {
			k.insist()
		}
	}
	c.stream, c.status.Connected, c.status.Failover = s, true, failover
}

// replaceStream ends the current stream. Whatever it still brings is dropped.
func (c *Client) replaceStream(cause error) {
	c.stream.end(cause)
	c.stream = nil
	for _, k := range c.kinds {
		k.disconnect()
	}
}

// send sends requests until the stream ends. The receiver learns why it did.
func (c *Client) send(ctx context.Context, s *stream, rpc Stream) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	node := c.opts.Node
	for {
		r, wake := c.poll(s)
		if r != nil {
			if rpc.Send(r.message(c.opts.Delta, node)) != nil {
				return
			}
			if c.opts.NodeOnFirstMessageOnly {
				node = nil
			}
			continue
		}
		timer.Stop()
		if !wake.IsZero() {
			timer.Reset(time.Until(wake))
		}
		select {
		case <-s.work:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
	}
}

func (c *Client) poll(s *stream) (r *request, wake time.Time) {
	c.mu.Lock()
	defer c.release() // not unlock, which would wake the sender itself
	if c.stream != s || c.closed {
		return nil, wake
	}
	r, wake = c.nextRequest(time.Now())
	if r != nil {
		c.limit.take()
		if !s.asked {
			s.asked = true
			c.cache.expect()
		}
	}
	return r, wake
}
