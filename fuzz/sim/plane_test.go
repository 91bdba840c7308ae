package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/anypb"
)

// plane is a control plane that speaks only when the script says so. It knows of the server only what the present
// stream has told it, so a server that claims too much or too little does not converge.
type plane struct {
	delta bool

	mu     sync.Mutex
	truth  map[key]spec // also of DNS
	stream *stream      // nil between streams
	nonces int
}

type stream struct {
	send   func(*response) error
	end    chan struct{}
	topics map[string]*topic // by type, once asked for
}

// topic is one type on one stream.
type topic struct {
	first    request
	names    map[string]bool   // the subscription
	believed map[string]string // the version of each name that the server claimed or was sent
	version  string            // the same, for the whole type in SotW
	sent     []*response
}

type request struct {
	typeURL, version, nonce, nack string
	add, drop                     []string
	claims                        map[string]string
}

type response struct {
	typ, version, nonce string
	resources           map[string]spec
	removed             []string
	reworded            bool
	first               bool // of its type on its stream
	at                  time.Time

	answered bool
	nack     string
}

func versionOf(s spec) string { return "v " + s.String() }

func (r *response) encode(add func(name, version string, body *anypb.Any)) {
	for _, name := range slices.Sorted(maps.Keys(r.resources)) {
		wire := encode(key{r.typ, name}, r.resources[name])
		if r.reworded { // field 1 is the name in every type, and may be given twice
			wire = protowire.AppendString(protowire.AppendTag(slices.Clip(wire), 1, protowire.BytesType), name)
		}
		add(name, versionOf(r.resources[name]), &anypb.Any{TypeUrl: typeURLs[r.typ], Value: wire})
	}
}

func (p *plane) StreamAggregatedResources(rpc discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	return p.serve(func(r *response) error {
		m := &discoveryv3.DiscoveryResponse{TypeUrl: typeURLs[r.typ], Nonce: r.nonce, VersionInfo: r.version}
		r.encode(func(_, _ string, body *anypb.Any) { m.Resources = append(m.Resources, body) })
		return rpc.Send(m)
	}, func() (request, error) {
		m, err := rpc.Recv()
		return request{m.GetTypeUrl(), m.GetVersionInfo(), m.GetResponseNonce(), m.GetErrorDetail().GetMessage(), m.GetResourceNames(), nil, nil}, err
	})
}

func (p *plane) DeltaAggregatedResources(rpc discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	return p.serve(func(r *response) error {
		m := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: typeURLs[r.typ], Nonce: r.nonce, RemovedResources: r.removed}
		r.encode(func(name, version string, body *anypb.Any) {
			m.Resources = append(m.Resources, &discoveryv3.Resource{Name: name, Version: version, Resource: body})
		})
		return rpc.Send(m)
	}, func() (request, error) {
		m, err := rpc.Recv()
		return request{
			m.GetTypeUrl(), "", m.GetResponseNonce(), m.GetErrorDetail().GetMessage(),
			m.GetResourceNamesSubscribe(), m.GetResourceNamesUnsubscribe(), m.GetInitialResourceVersions(),
		}, err
	})
}

func (p *plane) serve(send func(*response) error, receive func() (request, error)) error {
	s := &stream{send: send, end: make(chan struct{}), topics: map[string]*topic{}}
	p.mu.Lock()
	p.stream = s
	p.mu.Unlock()
	failed := make(chan error, 1)
	go func() {
		r, err := receive()
		for ; err == nil; r, err = receive() {
			p.record(s, r)
		}
		failed <- err
	}()
	var err error
	select {
	case err = <-failed:
	case <-s.end:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == s {
		p.stream = nil
	}
	return err
}

func (p *plane) record(s *stream, r request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	typ := xdsTypes[slices.IndexFunc(xdsTypes, func(typ string) bool { return typeURLs[typ] == r.typeURL })]
	t := s.topics[typ]
	if t == nil {
		t = &topic{first: r, names: map[string]bool{}, believed: map[string]string{}, version: r.version}
		maps.Copy(t.believed, r.claims)
		s.topics[typ] = t
	}
	for name := range t.names {
		if slices.Contains(r.drop, name) || !p.delta && !slices.Contains(r.add, name) {
			delete(t.names, name)
			delete(t.believed, name)
		}
	}
	for _, name := range r.add {
		t.names[name] = true
	}
	for _, sent := range t.sent {
		if sent.nonce == r.nonce && (!sent.answered || r.nack != "") {
			sent.answered, sent.nack = true, r.nack
		}
	}
}

// respond carries out send, repeat or reword. It returns nil if there is nothing to say, or nobody to say it to.
func (p *plane) respond(s step) *response {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == nil || p.stream.topics[s.typ] == nil {
		return nil
	}
	t, all := p.stream.topics[s.typ], s.op != "send"
	r := &response{typ: s.typ, resources: map[string]spec{}, reworded: s.op == "reword", first: len(t.sent) == 0, at: time.Now()}
	for _, name := range names[s.typ] {
		value, exists := p.truth[key{s.typ, name}]
		version, held := t.believed[name]
		switch {
		case !wildcard(s.typ) && (!t.names[name] || s.name != "" && s.name != name):
		case exists && (all || version != versionOf(value) || !p.delta && wildcard(s.typ)):
			r.resources[name], t.believed[name] = value, versionOf(value)
		case !exists && p.delta && (held || all):
			r.removed = append(r.removed, name)
			delete(t.believed, name)
		}
	}
	news := len(r.resources)+len(r.removed) > 0
	if p.delta {
		news = news || wildcard(s.typ) && len(t.sent) == 0
	} else if r.version = fmt.Sprint(r.resources); wildcard(s.typ) { // going back gives the old version again
		news = all || r.version != t.version
	}
	if !news {
		return nil
	}
	p.nonces++
	r.nonce, t.version, t.sent = strconv.Itoa(p.nonces), r.version, append(t.sent, r)
	if p.stream.send(r) != nil {
		return nil
	}
	return r
}

func (p *plane) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != nil {
		close(p.stream.end)
		p.stream = nil
	}
}

// topics returns a copy of the state of the stream, or nil without one.
func (p *plane) topics() map[string]*topic {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == nil {
		return nil
	}
	topics := map[string]*topic{}
	for typ, t := range p.stream.topics {
		c := &topic{first: t.first, names: maps.Clone(t.names), believed: maps.Clone(t.believed), version: t.version}
		for _, sent := range t.sent {
			c.sent = append(c.sent, new(*sent))
		}
		topics[typ] = c
	}
	return topics
}
