package upstream

import (
	"reflect"

	"github.com/hearth/hearth/internal/recent"
)

// share returns v, or an equal value that other clusters have. Nothing that v reaches may ever change, which rules out
// protobuf messages.
func share[T any](list *recent.List[T], v *T) *T {
	if known := list.Find(func(known *T) bool { return reflect.DeepEqual(known, v) }); known != nil {
		return known
	}
	return list.Add(v)
}

// shareSettings swaps the version's settings for equal ones that other versions have.
func (v *Version) shareSettings() {
	m := v.manager
	v.limits = share(&m.limits, v.limits)
	if v.policy.HashPolicy == nil {
		v.policy = share(&m.policies, v.policy)
	}
	if v.http != nil && v.http.HashPolicy() == nil {
		v.http = share(&m.httpOptions, v.http)
	}
}
