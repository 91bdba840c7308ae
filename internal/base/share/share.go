// Package share lets listeners, or filters that are configured alike, have one piece of state, which outlives an update
// but not its last user.
package share

import "sync"

// Registry holds a value for each key in use. The zero value is empty, and it suits any goroutine.
type Registry[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*entry[V]
}

type entry[V any] struct {
	value V
	close func()
	users int
}

// Acquire returns the key's value, which open makes if there is none. Call release once. The last user's call runs the
// function that open returned, unless that is nil.
func (r *Registry[K, V]) Acquire(key K, open func() (V, func())) (value V, release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[key]
	if e == nil {
		e = new(entry[V])
		e.value, e.close = open()
		if r.entries == nil {
			r.entries = map[K]*entry[V]{}
		}
		r.entries[key] = e
	}
	e.users++
	return e.value, func() {
		r.mu.Lock()
		e.users--
		last := e.users == 0
		if last {
			delete(r.entries, key)
		}
		r.mu.Unlock()
		if last && e.close != nil {
			e.close()
		}
	}
}

// Snapshot returns the values in use, in a map that the caller owns.
func (r *Registry[K, V]) Snapshot() map[K]V {
	r.mu.Lock()
	defer r.mu.Unlock()
	values := make(map[K]V, len(r.entries))
	for key, e := range r.entries {
		values[key] = e.value
	}
	return values
}
