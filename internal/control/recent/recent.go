// Package recent remembers the last few values of a kind. The thousands of clusters of a mesh mostly repeat a few
// settings, which then need be decoded and kept only once.
package recent

import "sync/atomic"

// List holds the last values that were added. The zero value is empty, and it is safe for concurrent use.
type List[T any] struct {
	slots [8]atomic.Pointer[T]
	next  atomic.Uint32
}

// Find returns a value that matches, or nil.
func (l *List[T]) Find(matches func(*T) bool) *T {
	for i := range l.slots {
		if v := l.slots[i].Load(); v != nil && matches(v) {
			return v
		}
	}
	return nil
}

// Add remembers v in place of the oldest value, and returns it. Nobody may change it afterwards.
func (l *List[T]) Add(v *T) *T {
	l.slots[l.next.Add(1)%uint32(len(l.slots))].Store(v)
	return v
}

// Share returns a known value that is equal to v, or else adds v.
func (l *List[T]) Share(v *T, equal func(a, b *T) bool) *T {
	if known := l.Find(func(known *T) bool { return equal(known, v) }); known != nil {
		return known
	}
	return l.Add(v)
}
