package plane

import (
	"maps"
	"slices"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// Request is a request of either variant.
type Request struct {
	Type, Version, Nonce, Error string
	Names, Dropped              []string // in SotW, all names and none
	Held                        map[string]string
	Node                        bool
}

// Response is a response of either variant. SotW has no removals, and only a resource with a TTL keeps its wrapper there.
type Response struct {
	Type, Version, Nonce string
	Resources            []*discoveryv3.Resource
	Removed              []string
	Errors               []*discoveryv3.ResourceError
}

// Topic is the state of one type on one stream.
type Topic struct {
	First   Request
	Names   map[string]bool   // the subscription, as the client spells it
	Held    map[string]string // the version of each name that the client has claimed or been sent, and has not dropped
	Version string            // of the last response, or else of the first request
}

// Stream is one client's stream. It is safe for concurrent use.
type Stream struct {
	Method string
	Delta  bool

	plane   *Plane
	rpc     grpc.ServerStream
	cut     chan struct{}
	sending sync.Mutex
	topics  map[string]*Topic // by type, once asked for; the plane's lock guards it
}

// Cut ends the stream.
func (s *Stream) Cut() {
	p := s.plane
	p.change(func() {
		if i := slices.Index(p.open, s); i >= 0 {
			p.open = slices.Delete(p.open, i, i+1)
			close(s.cut)
		}
	})
}

// Topic returns a copy of the state of a type, or nil if it has not been asked for. A nil stream has asked for nothing.
func (s *Stream) Topic(typeURL string) *Topic {
	if s == nil {
		return nil
	}
	s.plane.mu.Lock()
	defer s.plane.mu.Unlock()
	if s.topics[typeURL] == nil {
		return nil
	}
	t := *s.topics[typeURL]
	t.Names, t.Held = maps.Clone(t.Names), maps.Clone(t.Held)
	return &t
}

func (s *Stream) receive(deaf <-chan struct{}) {
	if deaf != nil {
		<-deaf
	}
	for {
		r, err := s.next()
		if err != nil {
			return
		}
		s.plane.change(func() { s.record(r) })
		if s.plane.OnRequest != nil {
			s.plane.OnRequest(s, r)
			s.plane.change(func() {}) // those who wait may look at what it has done
		}
	}
}

func (s *Stream) next() (Request, error) {
	if s.Delta {
		m := new(discoveryv3.DeltaDiscoveryRequest)
		err := s.rpc.RecvMsg(m)
		return Request{
			Type: m.GetTypeUrl(), Nonce: m.GetResponseNonce(), Error: m.GetErrorDetail().GetMessage(), Node: m.GetNode() != nil,
			Names: m.GetResourceNamesSubscribe(), Dropped: m.GetResourceNamesUnsubscribe(), Held: m.GetInitialResourceVersions(),
		}, err
	}
	m := new(discoveryv3.DiscoveryRequest)
	err := s.rpc.RecvMsg(m)
	return Request{
		Type: m.GetTypeUrl(), Version: m.GetVersionInfo(), Nonce: m.GetResponseNonce(), Error: m.GetErrorDetail().GetMessage(),
		Names: m.GetResourceNames(), Node: m.GetNode() != nil,
	}, err
}

func (s *Stream) record(r Request) {
	t := s.topics[r.Type]
	if t == nil {
		t = &Topic{First: r, Names: map[string]bool{}, Held: map[string]string{}, Version: r.Version}
		maps.Copy(t.Held, r.Held)
		s.topics[r.Type] = t
	}
	dropped := r.Dropped // a delta request must cost no more than its size, since benchmarks time it
	if !s.Delta {
		dropped = slices.Collect(maps.Keys(t.Names))
	}
	for _, name := range dropped {
		t.Names[name] = false
	}
	for _, name := range r.Names {
		t.Names[name] = true
	}
	for _, name := range dropped {
		if !t.Names[name] {
			delete(t.Names, name)
			delete(t.Held, name)
		}
	}
	p := s.plane
	if p.answers == nil {
		p.answers = map[string]string{}
	}
	if _, answered := p.answers[r.Nonce]; !answered || r.Error != "" {
		p.answers[r.Nonce] = r.Error
	}
}

// Send sends a response, in the stream's variant.
func (s *Stream) Send(r Response) error {
	s.plane.change(func() {
		t := s.topics[r.Type]
		if t == nil {
			return
		}
		t.Version = r.Version
		for _, name := range r.Removed {
			delete(t.Held, name)
		}
		for _, resource := range r.Resources {
			t.Held[resource.GetName()] = resource.GetVersion()
		}
	})
	if s.Delta {
		return s.SendRaw(&discoveryv3.DeltaDiscoveryResponse{
			TypeUrl: r.Type, SystemVersionInfo: r.Version, Nonce: r.Nonce, Resources: r.Resources, RemovedResources: r.Removed, ResourceErrors: r.Errors,
		})
	}
	return s.SendRaw(&discoveryv3.DiscoveryResponse{
		TypeUrl: r.Type, VersionInfo: r.Version, Nonce: r.Nonce, Resources: Unwrap(r.Resources), ResourceErrors: r.Errors,
	})
}

// SendRaw sends any message, and records nothing.
func (s *Stream) SendRaw(m proto.Message) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.rpc.SendMsg(m)
}

// Unwrap turns resources into those of a SotW response.
func Unwrap(resources []*discoveryv3.Resource) []*anypb.Any {
	all := make([]*anypb.Any, len(resources))
	for i, r := range resources {
		all[i] = r.GetResource()
		if r.GetTtl() != nil {
			all[i], _ = anypb.New(r) // only a name that is not UTF-8 fails, and the client then gets an empty entry
		}
	}
	return all
}

// Wrap makes a resource of encoded bytes.
func Wrap(typeURL, name, version string, wire []byte) *discoveryv3.Resource {
	return &discoveryv3.Resource{Name: name, Version: version, Resource: &anypb.Any{TypeUrl: typeURL, Value: wire}}
}
