package lds

import (
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
)

// Output returns the server's output for a key, which open makes if there is none. An output is a place to which filters
// send telemetry, such as a file or a queue for a collector. A key is known by its type too, as a context's is.
//
// The output is closed when every caller has called release, once, or else with the server: after the last connection has
// ended, and while the clusters still work. If it has a method Reopen() error, [Manager.ReopenLogs] calls that.
func Output[K comparable, T io.Closer](fc *FilterContext, key K, open func() (T, error)) (out T, release func(), err error) {
	o := &managerOf(fc).outputs
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return out, nil, errors.New("the server is closed")
	}
	id := outputKey[K, T]{key}
	held := o.open[id]
	if held == nil {
		out, err = open()
		if err != nil {
			return out, nil, err
		}
		if o.open == nil {
			o.open = map[any]*output{}
		}
		held = &output{Closer: out}
		o.open[id] = held
	}
	held.users++
	out, _ = held.Closer.(T) // the key has the type
	return out, func() { o.release(id, held) }, nil
}

type outputKey[K comparable, T io.Closer] struct{ key K }

type outputs struct {
	mu      sync.Mutex
	open    map[any]*output
	closed  bool
	closing sync.WaitGroup
}

type output struct {
	io.Closer
	users int
}

func (o *outputs) release(id any, held *output) {
	o.mu.Lock()
	defer o.mu.Unlock()
	held.users--
	if held.users == 0 && !o.closed {
		delete(o.open, id)
		o.closing.Go(held.close)
	}
}

func (held *output) close() { _ = held.Close() } // an output reports its own losses

func (o *outputs) close() {
	o.mu.Lock()
	o.closed = true
	for _, held := range o.open {
		o.closing.Go(held.close)
	}
	o.open = nil
	o.mu.Unlock()
	o.closing.Wait()
}

// ReopenLogs has each log file opened again by its name. One that cannot be goes on as it was. It suits any goroutine.
func (m *Manager) ReopenLogs() error {
	m.outputs.mu.Lock()
	open := slices.Collect(maps.Values(m.outputs.open))
	m.outputs.mu.Unlock()
	var errs []error
	for _, held := range open {
		if file, ok := held.Closer.(interface{ Reopen() error }); ok {
			errs = append(errs, file.Reopen())
		}
	}
	return errors.Join(errs...)
}
