package grpcxds

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// Rewrite translates a resource in place. It suits the server's option of that name.
func (d *Dialect) Rewrite(resource *anypb.Any) {
	edit(resource, d.listener)
	edit(resource, routes)
	edit(resource, d.cluster)
	edit(resource, assignment)
}

// edit changes what typed holds, if that is an M. One that is malformed stays, for its reader to reject.
func edit[T any, M interface {
	*T
	proto.Message
}](typed *anypb.Any, change func(M)) {
	m := M(new(T))
	if !typed.MessageIs(m) || typed.UnmarshalTo(m) != nil {
		return
	}
	change(m)
	typed.Value = pack(m).GetValue()
}

func pack(m proto.Message) *anypb.Any {
	typed := new(anypb.Any)
	_ = anypb.MarshalFrom(typed, m, proto.MarshalOptions{Deterministic: true}) // its strings have been through protobuf or JSON
	return typed
}

// source takes self for ADS, which is the only stream that gRPC has.
func source(s *corev3.ConfigSource) {
	if s.GetSelf() != nil {
		s.ConfigSourceSpecifier = &corev3.ConfigSource_Ads{Ads: new(corev3.AggregatedConfigSource)}
	}
}
