package plane

import (
	"strconv"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	secretv3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/grpc"
)

// stream is one client's state. The server's mutex guards it.
type stream struct {
	rpc   grpc.ServerStream
	delta bool
	sent  int
	types map[string]*subscription
}

// subscription only grows: no measurement unsubscribes.
type subscription struct {
	wildcard   bool
	names      map[string]bool
	nonce      string
	unanswered bool
}

func (s *subscription) wants(name string) bool { return s.wildcard || s.names[name] }

// request is what the two variants' requests have in common.
type request struct {
	url, nonce, rejection string
	names                 []string
}

func (s *server) StreamAggregatedResources(rpc discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	return s.serve(rpc, false)
}

func (s *server) DeltaAggregatedResources(rpc discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	return s.serve(rpc, true)
}

func (s *server) StreamSecrets(rpc secretv3.SecretDiscoveryService_StreamSecretsServer) error {
	return s.serve(rpc, false)
}

func (s *server) DeltaSecrets(rpc secretv3.SecretDiscoveryService_DeltaSecretsServer) error {
	return s.serve(rpc, true)
}

func (s *server) serve(rpc grpc.ServerStream, delta bool) error {
	st := &stream{rpc: rpc, delta: delta, types: map[string]*subscription{}}
	locked := func(f func()) {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
		s.answered.Broadcast()
	}
	locked(func() { s.streams[st] = true })
	defer locked(func() { delete(s.streams, st) })
	for {
		r, err := st.receive()
		if err != nil {
			return err
		}
		locked(func() { s.handle(st, r) })
	}
}

func (st *stream) receive() (request, error) {
	if st.delta {
		r := new(discoveryv3.DeltaDiscoveryRequest)
		err := st.rpc.RecvMsg(r)
		return request{r.GetTypeUrl(), r.GetResponseNonce(), r.GetErrorDetail().GetMessage(), r.GetResourceNamesSubscribe()}, err
	}
	r := new(discoveryv3.DiscoveryRequest)
	err := st.rpc.RecvMsg(r)
	return request{r.GetTypeUrl(), r.GetResponseNonce(), r.GetErrorDetail().GetMessage(), r.GetResourceNames()}, err
}

// handle answers with as little as the protocol allows: only new names, unless the type must be sent whole.
func (s *server) handle(st *stream, r request) {
	if r.rejection != "" {
		s.rejected = r.rejection
	}
	whole := r.url == resource.ClusterType || r.url == resource.ListenerType
	sub := st.types[r.url]
	if sub == nil {
		sub = &subscription{names: map[string]bool{}, wildcard: whole && (len(r.names) == 0 || r.names[0] == "*")}
		if st.types[r.url] = sub; sub.wildcard {
			st.respond(sub, r.url, s.initial[r.url], sub.wants)
		}
	}
	if r.nonce == sub.nonce {
		sub.unanswered = false
	} else if !st.delta {
		return // stale: the answer to the latest response will carry the names again
	}
	added := map[string]bool{}
	for _, name := range r.names {
		if !sub.wants(name) {
			added[name], sub.names[name] = true, true
			if r.url == resource.SecretType {
				s.inventSecret(name)
			}
		}
	}
	if len(added) > 0 {
		st.respond(sub, r.url, s.initial[r.url], func(name string) bool { return added[name] || whole && !st.delta && sub.wants(name) })
	}
}

// respond ignores a failure to send, since the stream's next receive then ends it.
func (st *stream) respond(sub *subscription, url string, resources []named, wanted func(name string) bool) {
	st.sent++
	sub.nonce, sub.unanswered = strconv.Itoa(st.sent), true
	if st.delta {
		r := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: url, SystemVersionInfo: sub.nonce, Nonce: sub.nonce}
		for _, n := range resources {
			if wanted(n.name) {
				r.Resources = append(r.Resources, &discoveryv3.Resource{Name: n.name, Resource: n.body}) // istiod sends no versions
			}
		}
		_ = st.rpc.SendMsg(r)
		return
	}
	r := &discoveryv3.DiscoveryResponse{TypeUrl: url, VersionInfo: sub.nonce, Nonce: sub.nonce}
	for _, n := range resources {
		if wanted(n.name) {
			r.Resources = append(r.Resources, n.body)
		}
	}
	_ = st.rpc.SendMsg(r)
}
