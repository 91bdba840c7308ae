package pool

import (
	"io"
	"net/http"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
)

// adopt takes over the response's body, which holds the connection's slot until it ends.
func (x *transfer) adopt(resp *http.Response) {
	switch body := resp.Body.(type) {
	case httpio.ClientTunnel:
		resp.Body = x.newTunnel(body)
	case httpio.Body:
		x.body, x.bodiless = body, resp.ContentLength == 0 || resp.Request.Method == http.MethodHead
		resp.Body = x
	default:
		x.finish(nil)
	}
}

// Abandon frees what a response's body holds, after the request's context has ended. Reading and closing still work.
func Abandon(body io.ReadCloser) {
	if x, ok := body.(*transfer); ok {
		_ = x.body.Close()
		x.finish(nil)
	}
}

// finish gives back the slot, once. By then the codec has freed its own.
func (x *transfer) finish(err error) {
	if x.finished.Load() || x.finished.Swap(true) {
		return
	}
	x.pool.release(x.conn, err)
	if x.cancel != nil {
		x.cancel()
	}
}

func (x *transfer) Ready() bool { return x.body.Ready() }
func (x *transfer) Wait()       { x.body.Wait() }

func (x *transfer) Read(b []byte) (int, error) {
	if x.end != nil {
		return 0, x.end
	}
	n, err := x.body.Read(b)
	switch {
	case err == nil || x.over.Swap(true):
		return n, err
	case err == io.EOF: //nolint:errorlint // readers return io.EOF itself
		x.end = err
		x.finish(nil)
	default:
		x.end = x.blame(err)
		x.finish(err)
	}
	return n, x.end
}

func (x *transfer) Close() error {
	if !x.over.Load() && !x.over.Swap(true) && !x.bodiless { // it is mostly over, and a load is cheaper
		x.pool.cfg.Stats[RqTxReset].Add(1)
	}
	err := x.body.Close()
	x.finish(nil)
	return err
}

// tunnel counts against the limits until it is closed.
type tunnel struct {
	httpio.ClientTunnel
	transfer *transfer
}

// newTunnel keeps max_stream_duration running, although the request's context ends no tunnel.
func (x *transfer) newTunnel(codec httpio.ClientTunnel) *tunnel {
	if x.cancel != nil {
		x.cancel()
		timer := time.AfterFunc(time.Until(x.deadline), func() {
			x.pool.cfg.Stats[RqMaxDurationReached].Add(1)
			codec.Abort()
		})
		x.cancel = func() { timer.Stop() }
	}
	return &tunnel{codec, x}
}

func (t *tunnel) Close() error {
	defer t.transfer.finish(nil)
	return t.ClientTunnel.Close()
}

func (t *tunnel) Abort() {
	t.ClientTunnel.Abort()
	t.transfer.finish(nil)
}
