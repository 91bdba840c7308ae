package upstream

import (
	"reflect"
	"sync/atomic"
)

// shared lets the clusters of a mesh, which mostly have the same few settings, keep one copy of each. It remembers the
// latest that were new. It is safe for concurrent use.
type shared[T any] struct {
	recent [8]atomic.Pointer[T]
	next   atomic.Uint32
}

// of returns v, or an equal value. Nothing that v reaches may ever change, which rules out protobuf messages.
func (s *shared[T]) of(v *T) *T {
	for i := range s.recent {
		if known := s.recent[i].Load(); known != nil && reflect.DeepEqual(known, v) {
			return known
		}
	}
	s.recent[s.next.Add(1)%uint32(len(s.recent))].Store(v)
	return v
}

// shareSettings swaps the version's settings for equal ones that other versions have.
func (v *Version) shareSettings() {
	m := v.manager
	v.limits = m.limits.of(v.limits)
	if v.policy.HashPolicy == nil {
		v.policy = m.policies.of(v.policy)
	}
	if v.http != nil && v.http.HashPolicy() == nil {
		v.http = m.httpOptions.of(v.http)
	}
}
