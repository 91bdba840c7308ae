package plane

import (
	"slices"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"

	"github.com/hearth/hearth/internal/proto/xdstp"
	testplane "github.com/hearth/hearth/internal/test/plane"
)

// topic is one type on one stream.
type topic struct {
	stream *testplane.Stream
	url    string
}

// subscription only grows: no measurement unsubscribes.
type subscription struct {
	topic
	wildcard   bool
	names      map[string]bool
	nonce      string
	unanswered bool
}

func (s *subscription) wants(name string) bool {
	return s.wildcard || s.names[name] || s.names[xdstp.Collection(name)]
}

// handle answers with as little as the protocol allows: only new names, unless the type must be sent whole.
func (s *server) handle(stream *testplane.Stream, r testplane.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Error != "" && !slices.Contains(s.rejected, r.Error) {
		s.rejected = append(s.rejected, r.Error)
	}
	key, whole := topic{stream, r.Type}, r.Type == resource.ClusterType || r.Type == resource.ListenerType
	sub := s.subscriptions[key]
	if sub == nil {
		sub = &subscription{topic: key, names: map[string]bool{}, wildcard: whole && (len(r.Names) == 0 || r.Names[0] == "*")}
		s.subscriptions[key] = sub
		if sub.wildcard {
			s.respond(sub, s.initial[r.Type], sub.wants)
		}
	}
	if r.Nonce == sub.nonce {
		sub.unanswered = false
	} else if !stream.Delta {
		return // stale: the answer to the latest response will carry the names again
	}
	added := map[string]bool{}
	for _, name := range r.Names {
		if !sub.wants(name) {
			added[name], sub.names[name] = true, true
			if r.Type == resource.SecretType {
				s.inventSecret(name)
			}
		}
	}
	if len(added) > 0 {
		s.respond(sub, s.initial[r.Type], func(name string) bool {
			return added[name] || added[xdstp.Collection(name)] || whole && !stream.Delta && sub.wants(name)
		})
	}
}

// respond ignores a failure to send, since the stream then ends.
func (s *server) respond(sub *subscription, resources []*discoveryv3.Resource, wanted func(name string) bool) {
	sub.nonce, sub.unanswered = s.Nonce(), true
	response := testplane.Response{Type: sub.url, Version: sub.nonce, Nonce: sub.nonce}
	for _, r := range resources {
		if wanted(r.GetName()) {
			response.Resources = append(response.Resources, r)
		}
	}
	_ = sub.stream.Send(response)
}

// answered says whether every response on an open stream has been.
func (s *server) answered() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	streams := s.Streams()
	for _, sub := range s.subscriptions {
		if sub.unanswered && slices.Contains(streams, sub.stream) {
			return false
		}
	}
	return true
}
