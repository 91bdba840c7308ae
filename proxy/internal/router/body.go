package router

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/net/httpio"
)

var errBadBody = errors.New("the request's body is malformed or cut short")

// requestBody is a request's body as filters and attempts read it. It tells the clock what happens.
type requestBody struct {
	from   io.ReadCloser
	clock  *clock
	count  atomic.Int64
	asked  atomic.Bool
	closed atomic.Bool
}

func (b *requestBody) ask() {
	if !b.asked.Swap(true) {
		b.clock.markUploading()
	}
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.ask()
	n, err := b.from.Read(p)
	b.count.Add(int64(n))
	b.clock.touch()
	switch {
	case err == io.EOF:
		b.clock.markReceived()
	case err != nil && !b.closed.Load(): // before the attempt fails, or the host would get the blame
		b.clock.abort(fmt.Errorf("%w: %w", errBadBody, err))
	}
	return n, err
}

func (b *requestBody) Ready() bool { return httpio.Ready(b.from) }

func (b *requestBody) Wait() {
	b.ask()
	httpio.Wait(b.from)
}

func (b *requestBody) Close() error {
	if b.closed.Swap(true) {
		return nil
	}
	return b.from.Close()
}

// firstError keeps the first error that it is given, from any goroutine.
type firstError struct{ err atomic.Pointer[error] }

func (f *firstError) fail(err error) { f.err.CompareAndSwap(nil, &err) }

func (f *firstError) failure() error {
	if err := f.err.Load(); err != nil {
		return *err
	}
	return nil
}

// filteredBody is a body that a filter has put in place. It turns a panic into an error.
type filteredBody struct {
	firstError
	x       *Exchange
	from    io.ReadCloser
	request bool // its failure ends the exchange
	closed  atomic.Bool
}

func (b *filteredBody) Read(p []byte) (n int, err error) {
	if panicked := guard.Run(func() { n, err = b.from.Read(p) }); panicked != nil {
		err = b.x.panicked("a filter's body", panicked)
	}
	if err == nil || err == io.EOF || b.closed.Load() { //nolint:errorlint // only the bare one ends a body
		return n, err
	}
	b.fail(err)
	if b.request && !b.x.body.closed.Load() {
		b.x.clock.abort(fmt.Errorf("%w: %w", errBadBody, err))
	}
	return n, err
}

// run is for the other methods, whose panic ends the exchange.
func (b *filteredBody) run(method func()) {
	if p := guard.Run(method); p != nil {
		b.x.clock.abort(b.x.panicked("a filter's body", p))
	}
}

func (b *filteredBody) Ready() (ready bool) {
	b.run(func() { ready = httpio.Ready(b.from) })
	return ready
}

func (b *filteredBody) Wait() { b.run(func() { httpio.Wait(b.from) }) }

func (b *filteredBody) Close() (err error) {
	if !b.closed.Swap(true) {
		b.run(func() { err = b.from.Close() })
	}
	return err
}
