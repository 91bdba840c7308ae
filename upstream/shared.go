package upstream

import (
	"reflect"

	"github.com/hearth/hearth/upstream/internal/lb"
	"github.com/hearth/hearth/upstream/internal/pool"
)

// shareSettings swaps the version's settings for equal ones that other versions have.
func (v *Version) shareSettings() {
	m := v.manager
	v.limits = m.limits.Share(v.limits, func(a, b *[routingPriorities]limits) bool { return *a == *b })
	v.policy = m.policies.Share(v.policy, (*lb.Config).Same)
	if v.http != nil && v.http.HashPolicy() == nil { // protobuf messages do not suit DeepEqual
		v.http = m.httpOptions.Share(v.http, func(a, b *pool.Options) bool { return reflect.DeepEqual(a, b) })
	}
}
