package eds

import (
	"slices"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/loop"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/upstream/assignment"
)

// received is an assignment, with the checked source of each of its collections.
type received struct {
	*assignment.Assignment
	sources *[]source.Ref // nil without any
}

type (
	collection = warm.Members[*assignment.Endpoint]
	page       = warm.Page[*assignment.Endpoint]
)

func newCollections(env *warm.Env) *warm.Feed[*collection] {
	return warm.NewCollections(env, warm.CollectionOptions[*assignment.Endpoint]{
		Kind: "endpoint collection", Service: "LEDS", Message: (*endpointv3.LbEndpoint)(nil).ProtoReflect().Descriptor(),
		Decode: func(wire []byte, r config.Report) *assignment.Endpoint {
			return new(assignment.DecodeEndpoint(wire, r))
		},
	})
}

func (m *Manager) decode(wire []byte, r config.Report) *received {
	a := m.decoder(wire, r)
	if a == nil || a.Collections == nil {
		return &received{Assignment: a}
	}
	sources := make([]source.Ref, len(a.Collections))
	for i, c := range a.Collections {
		r := r.Index("endpoints", c.Group).At("leds_cluster_locality_config")
		sources[i] = m.env.Sources.ResolveCollection(xdstype.Endpoint, "leds_collection_name", c.Name, "leds_config", c.Source, r)
		m.env.Sources.RequireDelta(sources[i], xdstype.Endpoint, r.At("leds_config"))
	}
	return &received{a, &sources}
}

// localities is a subscription's use of LEDS.
type localities struct {
	sequel          *warm.Sequel
	latest, serving *assembly // either may be nil
}

// assembly is one assignment, with what has come of its collections.
type assembly struct {
	*received
	members []*collection // nil for one that has not come
	groups  []filling     // nil until it is first assigned
	queued  bool          // it will be assigned when this batch ends
}

// filling is the endpoints of one group, as they were last assigned.
type filling struct {
	pages []*page            // of the group's collection, if it has one
	parts []*assignment.Part // by page
}

// follow makes parts only for the pages that are new.
func (f *filling) follow(group int, pages []*page) {
	if slices.Equal(f.pages, pages) {
		return
	}
	made := make(map[*page]*assignment.Part, len(f.pages))
	for i, p := range f.pages {
		made[p] = f.parts[i]
	}
	f.pages, f.parts = pages, make([]*assignment.Part, len(pages))
	for i, p := range pages {
		f.parts[i] = made[p]
		if f.parts[i] != nil {
			continue
		}
		endpoints := make([]assignment.Endpoint, len(p.List))
		for j, member := range p.List {
			endpoints[j] = *member.Value
		}
		f.parts[i] = assignment.NewPart(group, endpoints)
	}
}

// parts returns all of the assembly's endpoints.
func (a *assembly) parts() (all []*assignment.Part) {
	if a.groups == nil {
		a.groups = make([]filling, len(a.Groups))
		for i := range a.Groups {
			if listed := a.Groups[i].Endpoints; len(listed) > 0 {
				a.groups[i].parts = []*assignment.Part{assignment.NewPart(i, listed)}
			}
		}
	}
	for i, c := range a.Collections {
		if a.members[i] != nil {
			a.groups[c.Group].follow(c.Group, a.members[i].Pages)
		}
	}
	for i := range a.groups {
		all = append(all, a.groups[i].parts...)
	}
	return all
}

// assemble has the cluster take an assignment once each of its collections has been answered. The one before serves until then.
func (m *Manager) assemble(s *Subscription, c *warm.Candidate, a *received) {
	if s.leds == nil {
		s.leds = &localities{sequel: c.Sequel("LEDS", initmgr.Key{Kind: "assignment", Name: a.Name})}
		if s.assigned {
			s.leds.sequel.Replace(func(*warm.Candidate) {}, func() {}) // so that a timeout does not displace those hosts
		}
	}
	l := s.leds
	if l.serving != nil && l.serving == l.latest && l.serving.Assignment == a.Assignment { // sent again, perhaps after it went stale
		m.assign(s, l.serving)
		return
	}
	next := &assembly{received: a, members: make([]*collection, len(a.Collections))}
	l.latest = next
	l.sequel.Replace(func(c *warm.Candidate) {
		for i, from := range *a.sources {
			m.collections.Want(c, warm.Use[*collection]{Source: from, Name: from.Collection(), Apply: func(members *collection) error {
				next.members[i] = members
				m.refill(s, next)
				return nil
			}})
		}
	}, func() {
		l.serving = next
		m.assign(s, next)
	})
}

// refill follows a change of a collection. All that one update brings is assigned together.
func (m *Manager) refill(s *Subscription, a *assembly) {
	serves := func() bool { return s.leds != nil && s.leds.serving == a && !s.stale }
	if a.queued || !serves() {
		return
	}
	a.queued = true
	m.env.Loop.At(loop.Publish, func() {
		a.queued = false
		if serves() {
			m.assign(s, a)
		}
	})
}

func (m *Manager) assign(s *Subscription, a *assembly) {
	filled, err := a.Filled(a.parts())
	if err == nil {
		err = s.cluster.Assign(filled)
	}
	if err != nil {
		m.env.Log.Warn("a cluster keeps its hosts, since it cannot take those of its LEDS collections", "cluster", s.cluster.Name(), "error", err)
	}
}

// CollectionStats returns the statistics of each LEDS collection in use.
func (m *Manager) CollectionStats() stats.Table { return m.collections.Stats("leds.%s") }
