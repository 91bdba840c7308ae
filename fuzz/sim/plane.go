package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	testplane "github.com/hearth/hearth/internal/test/plane"
)

// tick is the time that a response or a cut takes. Within it the client has made every change of subscription.
const tick = 261 * time.Millisecond

// plane drives the scripted control plane, which speaks only when the script says so. It knows of the server only what the
// present stream has told it, so a server that claims too much or too little does not converge.
type plane struct {
	testplane.Plane
	delta  bool
	encode func(key, spec) []byte

	mu     sync.Mutex
	truth  map[key]spec  // also of DNS
	edited chan struct{} // closed and replaced when DNS changes

	sent map[sentKey][]*response // belongs to the script's goroutine
}

func (p *plane) init(delta bool, encode func(key, spec) []byte) {
	p.delta, p.encode, p.truth, p.edited, p.sent = delta, encode, map[key]spec{}, make(chan struct{}), map[sentKey][]*response{}
}

func (p *plane) edit(s step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.truth[s.key] = s.spec
	if s.op == "delete" {
		delete(p.truth, s.key)
	}
	if s.typ == dns {
		close(p.edited)
		p.edited = make(chan struct{})
	}
}

// lookUp hangs while the name is unknown.
func (p *plane) lookUp(ctx context.Context, name string) (addrs []netip.Addr, err error) {
	for {
		p.mu.Lock()
		record, exists := p.truth[key{dns, name}]
		edited := p.edited
		p.mu.Unlock()
		if record.bad {
			return nil, errors.New("server failure")
		}
		if exists {
			for _, host := range record.hosts {
				addrs = append(addrs, netip.AddrFrom4([4]byte{127, 0, 0, byte(host - '0')}))
			}
			return addrs, nil
		}
		select {
		case <-edited:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// mending makes every resource valid, and supplies all that a cluster or listener could name.
func (p *plane) mending() (edits script) {
	for _, typ := range []string{cds, eds, lds, rds, sds, dns} {
		for _, name := range names[typ] {
			if s, exists := p.truth[key{typ, name}]; s.refused() || !exists && !wildcard(typ) {
				s.bad, s.lack = false, false
				edits = append(edits, step{op: "put", key: key{typ, name}, spec: s})
			}
		}
	}
	return edits
}

// emptying removes every cluster and listener.
func emptying() (edits script) {
	for _, typ := range []string{cds, lds} {
		for _, name := range names[typ] {
			edits = append(edits, step{op: "delete", key: key{typ, name}})
		}
	}
	return edits
}

// hostsIn gives the hosts that a cluster has once it is up to date.
func (p *plane) hostsIn(s spec) string {
	return s.hosts + p.truth[key{eds, s.eds}].hosts + p.truth[key{dns, s.dns}].hosts
}

// latest names the present revision of a route table or secret.
func (p *plane) latest(typ, name string) string { return revision(name, p.truth[key{typ, name}]) }

type sentKey struct {
	stream *testplane.Stream
	typ    string
}

// topic is one type on one stream.
type topic struct {
	*testplane.Topic
	sent []*response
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

func (r *response) encode(encode func(key, spec) []byte) testplane.Response {
	m := testplane.Response{Type: typeURLs[r.typ], Version: r.version, Nonce: r.nonce, Removed: r.removed}
	for _, name := range slices.Sorted(maps.Keys(r.resources)) {
		wire := encode(key{r.typ, name}, r.resources[name])
		if r.reworded { // field 1 is the name in every type, and may be given twice
			wire = protowire.AppendString(protowire.AppendTag(slices.Clip(wire), 1, protowire.BytesType), name)
		}
		m.Resources = append(m.Resources, testplane.Wrap(m.Type, name, versionOf(r.resources[name]), wire))
	}
	return m
}

// respond carries out send, repeat or reword. It returns nil if there is nothing to say, or nobody to say it to.
func (p *plane) respond(s step) *response {
	p.mu.Lock()
	defer p.mu.Unlock()
	stream := p.Latest()
	at := sentKey{stream, s.typ}
	t, all := topic{stream.Topic(typeURLs[s.typ]), p.sent[at]}, s.op != "send"
	if t.Topic == nil {
		return nil
	}
	r := &response{typ: s.typ, resources: map[string]spec{}, reworded: s.op == "reword", first: len(t.sent) == 0, at: time.Now()}
	for _, name := range names[s.typ] {
		value, exists := p.truth[key{s.typ, name}]
		version, held := t.Held[name]
		switch {
		case !wildcard(s.typ) && (!t.Names[name] || s.name != "" && s.name != name):
		case exists && (all || version != versionOf(value) || !p.delta && wildcard(s.typ)):
			r.resources[name] = value
		case !exists && p.delta && (held || all):
			r.removed = append(r.removed, name)
		}
	}
	news := len(r.resources)+len(r.removed) > 0
	if p.delta {
		news = news || wildcard(s.typ) && len(t.sent) == 0
	} else if r.version = fmt.Sprint(r.resources); wildcard(s.typ) { // going back gives the old version again
		news = all || r.version != t.Version
	}
	if !news {
		return nil
	}
	r.nonce, p.sent[at] = p.Nonce(), append(t.sent, r)
	if stream.Send(r.encode(p.encode)) != nil {
		return nil
	}
	return r
}

// topics returns the state of the stream, or nil without one.
func (p *plane) topics() map[string]*topic {
	stream := p.Latest()
	if stream == nil {
		return nil
	}
	topics := map[string]*topic{}
	for _, typ := range xdsTypes {
		if t := stream.Topic(typeURLs[typ]); t != nil {
			topics[typ] = &topic{t, p.sent[sentKey{stream, typ}]}
			for _, sent := range topics[typ].sent {
				sent.nack, sent.answered = p.Answer(sent.nonce)
			}
		}
	}
	return topics
}
