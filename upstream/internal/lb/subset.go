package lb

import (
	"errors"
	"net/http"
	"slices"

	"github.com/hearth/hearth/upstream/assignment"
)

// subsets divides a cluster by the envoy.lb metadata of its hosts.
type subsets[H Host] struct {
	*cluster[H]
	roots          []subset[H] // by selector
	all, byDefault subset[H]
	survey         func([]*Member[H], Scope) error // if set, it stands in for each pick in a subset
}

// subset is a node in the tree of one selector. The tree has a level for each key, and its leaves have the hosts.
type subset[H Host] struct {
	children map[assignment.Value]*subset[H]
	members  []*Member[H]
	pool     lazy[pool[H]]
}

// maxSubsetsOfHost bounds the combinations that list_as_any makes of one host's lists, for one selector.
const maxSubsetsOfHost = 4096

// newSubsets builds pools only for the subsets that were in use. The previous subsets may be nil.
func newSubsets[H Host](c *cluster[H], all selection[H], previous *subsets[H]) *subsets[H] {
	config := c.config.subsets
	s := &subsets[H]{cluster: c, roots: make([]subset[H], len(config.selectors))}
	if previous == nil {
		previous = &subsets[H]{roots: make([]subset[H], len(config.selectors))}
	}
	s.all.members = slices.AppendSeq(make([]*Member[H], 0, all.level().Hosts), all.all())
	for _, m := range s.all.members {
		metadata := m.Endpoint.Metadata
		if config.inDefaultSubset(metadata) {
			s.byDefault.members = append(s.byDefault.members, m)
		}
		for n := range config.selectors {
			if keys := config.selectors[n].keys; config.hasValues(metadata, keys) {
				s.insert(&s.roots[n], m, keys, maxSubsetsOfHost)
			}
		}
	}
	if c.config.Hashes {
		c.tables += s.byDefault.mostTables(len(c.places))
		for n := range s.roots {
			c.tables += s.roots[n].mostTables(len(c.places))
		}
	}
	s.inherit(&s.all, &previous.all)
	s.inherit(&s.byDefault, &previous.byDefault)
	var now, before, kept int
	for n := range s.roots {
		now += s.roots[n].leaves()
		before += previous.roots[n].leaves()
		kept += s.inherit(&s.roots[n], &previous.roots[n])
	}
	c.counters.of(subsetsActive).Store(uint64(now))
	c.counters.of(subsetsCreated).Add(uint64(now - kept))
	c.counters.of(subsetsRemoved).Add(uint64(before - kept))
	return s
}

func (c *subsetConfig) hasValues(metadata assignment.Metadata, keys []string) bool {
	var buffer [1]assignment.Value
	return !slices.ContainsFunc(keys, func(key string) bool { return len(c.values(metadata, key, &buffer)) == 0 })
}

// values returns what a host's value of a key can match. It uses buffer for a single one.
func (c *subsetConfig) values(metadata assignment.Metadata, key string, buffer *[1]assignment.Value) []assignment.Value {
	value, ok := metadata.Value(assignment.BalancingNamespace, key)
	if !ok {
		return nil
	}
	if c.listAsAny {
		if elements, isList := value.List(); isList {
			return elements
		}
	}
	buffer[0] = value
	return buffer[:]
}

func (c *subsetConfig) inDefaultSubset(metadata assignment.Metadata) bool {
	var buffer [1]assignment.Value
	return !slices.ContainsFunc(c.defaultSubset, func(l assignment.Label) bool {
		return !slices.Contains(c.values(metadata, l.Key, &buffer), l.Value)
	})
}

// insert adds a member to the leaves below node that its values lead to. It returns what is left of the budget.
func (s *subsets[H]) insert(node *subset[H], member *Member[H], keys []string, budget int) int {
	if len(keys) == 0 {
		if n := len(node.members); n == 0 || node.members[n-1] != member { // a list may repeat a value
			node.members = append(node.members, member)
		}
		return budget - 1
	}
	var buffer [1]assignment.Value
	values := s.config.subsets.values(member.Endpoint.Metadata, keys[0], &buffer)
	for i := 0; i < len(values) && budget > 0; i++ {
		child := node.children[values[i]]
		if child == nil {
			if node.children == nil {
				node.children = map[assignment.Value]*subset[H]{}
			}
			child = new(subset[H])
			node.children[values[i]] = child
		}
		budget = s.insert(child, member, keys[1:], budget)
	}
	return budget
}

// inherit builds a pool for each leaf that had one before, and returns how many leaves the two trees share.
func (s *subsets[H]) inherit(node, previous *subset[H]) (shared int) {
	if was := previous.pool.value.Load(); was != nil {
		node.pool.value.Store(newPool(s.cluster, selectionOf(node.members), was))
	}
	for value, child := range node.children {
		if was := previous.children[value]; was != nil {
			shared += s.inherit(child, was)
		}
	}
	return shared + min(1, len(node.members), len(previous.members))
}

func (node *subset[H]) leaves() int {
	n := min(1, len(node.members))
	for _, child := range node.children {
		n += child.leaves()
	}
	return n
}

// find returns the leaf for the labels, which have all of the keys, or nil if it has no hosts.
func (node *subset[H]) find(keys []string, labels []assignment.Label) *subset[H] {
	for _, l := range labels {
		if len(keys) > 0 && l.Key == keys[0] {
			node, keys = node.children[l.Value], keys[1:]
			if node == nil {
				return nil
			}
		}
	}
	return node
}

func (s *subsets[H]) pick(req *Request[H], httpReq *http.Request) (H, error) {
	criteria := req.Subset
	switch {
	case criteria == nil:
		return s.pickFallback(req, httpReq)
	case criteria.fallbacks == nil || !s.config.subsets.fallbackList:
		return s.pickLabelled(req, httpReq, criteria.labels)
	}
	for _, labels := range criteria.fallbacks {
		if host, err := s.pickLabelled(req, httpReq, labels); !errors.Is(err, ErrNoHost) {
			return host, err
		}
	}
	return none[H]()
}

func (s *subsets[H]) pickLabelled(req *Request[H], httpReq *http.Request, labels []assignment.Label) (H, error) {
	config := s.config.subsets
	for n := config.selectorFor(labels); n >= 0; n = config.selectors[n].narrower {
		selector := &config.selectors[n]
		if leaf := s.roots[n].find(selector.keys, labels); leaf != nil {
			s.counters.add(subsetsSelected)
			if selector.singleHost {
				return s.pickFirst(leaf)
			}
			return s.pickIn(leaf, req, httpReq)
		}
		switch selector.fallback {
		case noFallback:
			return none[H]()
		case anyEndpoint:
			return s.pickIn(&s.all, req, httpReq)
		case defaultSubset:
			return s.pickIn(&s.byDefault, req, httpReq)
		}
	}
	return s.pickFallback(req, httpReq)
}

// pickFirst returns the first host of the best priority, whatever its health.
func (s *subsets[H]) pickFirst(leaf *subset[H]) (H, error) {
	first := leaf.members[0]
	for _, m := range leaf.members[1:] {
		if m.Group.Priority < first.Group.Priority {
			first = m
		}
	}
	if s.survey != nil {
		return first.Host, s.survey([]*Member[H]{first}, SingleHost)
	}
	return first.Host, nil
}

// pickFallback applies the cluster's own fallback policy.
func (s *subsets[H]) pickFallback(req *Request[H], httpReq *http.Request) (H, error) {
	config, leaf := s.config.subsets, &s.all
	switch config.fallback {
	case noFallback:
		return none[H]()
	case defaultSubset:
		leaf = &s.byDefault
	}
	host, err := s.pickIn(leaf, req, httpReq)
	counter := subsetsFallback
	if config.panicModeAny && errors.Is(err, ErrNoHost) {
		host, err = s.pickIn(&s.all, req, httpReq)
		counter = subsetsFallbackPanic
	}
	if err == nil {
		s.counters.add(counter)
	}
	return host, err
}

func (s *subsets[H]) pickIn(leaf *subset[H], req *Request[H], httpReq *http.Request) (H, error) {
	if s.survey != nil {
		var nobody H
		return nobody, s.survey(leaf.members, s.scopeOf(leaf))
	}
	return leaf.pool.get(func() *pool[H] { return newPool(s.cluster, selectionOf(leaf.members), nil) }).pick(req, httpReq)
}
