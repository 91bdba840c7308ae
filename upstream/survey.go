package upstream

import (
	"slices"

	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/lb"
)

// Survey is where the picks of one request could go.
type Survey struct {
	// Absent says why the name has no warm cluster, and Closed why the one that it has takes no traffic.
	Absent, Closed error
	// Rejected is why the latest version of a cluster that serves was rejected.
	Rejected error
	// OnDemand says that the cluster makes a host for each destination.
	OnDemand bool
	// Sources has the cluster itself, or those members of an aggregate that list hosts.
	Sources []SurveyedCluster
}

// SurveyedCluster is the part of a [Survey] that is about one cluster's own hosts.
type SurveyedCluster struct {
	Name string
	// Subset says which hosts the request's criteria lead to. It is empty if the cluster has no subsets.
	Subset string
	// Listed counts all of the cluster's hosts, and Hosts has those that the request is limited to.
	Listed     int
	Hosts      []SurveyedHost
	Priorities []SurveyedPriority // those that have some of Hosts
	// Dropped is the percent of requests that the control plane wants dropped.
	Dropped float64
	// OpenBreakers names each circuit breaker that is at its limit now, with that limit.
	OpenBreakers []string
}

// SurveyedHost is a host in a [Survey]. Keep none: see [Manager.Peek].
type SurveyedHost struct {
	Host     *Host
	Health   Health
	Priority uint32
	// Eligible says that the request could go to it, and Failing that nothing has succeeded since its last failure.
	Eligible, Failing bool
}

// SurveyedPriority is a priority in a [Survey].
type SurveyedPriority struct {
	Priority, Hosts, Healthy, Degraded int
	// Load is its percent of the requests.
	Load int
	// Panic says that health is disregarded in it, and Refuses that its requests fail instead.
	Panic, Refuses bool
}

var scopeTexts = [...]string{
	lb.NoSubsets:     "",
	lb.NoFallback:    "no subset has the request's labels, and the cluster has no fallback",
	lb.MatchedSubset: "a subset has the request's labels",
	lb.SingleHost:    "a subset has the request's labels, and only its first host is used",
	lb.DefaultSubset: "no subset serves the request's labels, so it falls back to the default subset",
	lb.AnyEndpoint:   "no subset serves the request's labels, so it falls back to any host",
}

// Survey is a dry run of the first pick for a hint, of which Subset, Override and HighPriority count. It counts nothing, and
// leaves an unused cluster as small as it is. Call it off the loop.
func (m *Manager) Survey(name string, h Hint) Survey {
	c := m.Cluster(name)
	v := c.serving.Load()
	if v == nil {
		return Survey{Absent: c.whyAbsent(c.warming.Load())}
	}
	s := Survey{Rejected: c.rejection()}
	s.Closed = v.closure()
	if s.Closed != nil {
		return s
	}
	switch set := v.hosts.(type) {
	case *destinations:
		s.OnDemand = true
	case *balanced:
		s.Sources = []SurveyedCluster{set.survey(&h)}
	case *aggregate:
		s.Sources = set.survey(&h)
	}
	return s
}

// snapshot returns the members with the assignment that they are from.
func (b *balanced) snapshot() (members []member, a *assignment.Assignment) {
	b.manager.loop.Do(func() { members, a = b.peek(), b.assigned })
	return members, a
}

func (b *balanced) survey(h *Hint) SurveyedCluster {
	members, a := b.snapshot()
	found := b.balancer.Survey(lb.OneBlock(members), a, h.request().Subset)
	s := SurveyedCluster{Name: b.name, Subset: scopeTexts[found.Scope], Listed: len(members), Dropped: float64(b.drops.Load()) / 10_000}
	s.OpenBreakers = b.openBreakers(h)
	for _, m := range found.Members {
		s.Hosts = append(s.Hosts, surveyed(m, found.Takes(m)))
	}
	for p, level := range found.Levels {
		if load := &found.Load; level.Hosts > 0 {
			s.Priorities = append(s.Priorities, SurveyedPriority{
				Priority: p, Hosts: level.Hosts, Healthy: level.Healthy, Degraded: level.Degraded, Load: load.Healthy[p] + load.Degraded[p],
				Panic: load.Panic[p], Refuses: load.Panic[p] && found.FailsInPanic,
			})
		}
	}
	if o := h.override(); o != nil {
		b.wake()
		s.override(o, b.overriding(o.Address), members)
	}
	return s
}

func surveyed(m member, eligible bool) SurveyedHost {
	return SurveyedHost{m.Host, healthOf(m), m.Group.Priority, eligible, m.Host.failing()}
}

// override limits the survey to the host that a request names, which is nil if that may not be taken.
func (s *SurveyedCluster) override(o *Override, named *Host, members []member) {
	i := slices.IndexFunc(members, func(m member) bool { return named != nil && m.Endpoint.Address == named.endpoint.Load().Address })
	switch {
	case i >= 0:
		s.Subset, s.Hosts, s.Priorities = "the request names its host", []SurveyedHost{surveyed(members[i], true)}, nil
	case o.Strict:
		s.Subset, s.Hosts, s.Priorities = "the request insists on a host that is not listed, or not fit", nil, nil
	}
}

// survey divides the load among the members' priorities as [aggregate.pick] does, or [aggregate.pickByAttempt] for a first attempt.
func (a *aggregate) survey(h *Hint) (sources []SurveyedCluster) {
	type place struct{ source, priority int }
	var (
		places []place
		levels []lb.Level
	)
	for _, c := range a.clusters {
		v := c.serving.Load()
		if v == nil || v.balanced() == nil || v.closure() != nil {
			continue
		}
		s := v.balanced().survey(h)
		if a.byAttempt && slices.ContainsFunc(s.Hosts, func(h SurveyedHost) bool { return h.Eligible }) {
			return append(sources, s)
		}
		members, assigned := v.balanced().snapshot()
		for priority, level := range lb.LevelsOf(lb.OneBlock(members), assigned) {
			if level.Hosts > 0 {
				places, levels = append(places, place{len(sources), priority}), append(levels, level)
			}
		}
		sources = append(sources, s)
	}
	if a.byAttempt {
		return sources
	}
	load, shares := lb.PriorityLoad(levels, a.version.policy.PanicThreshold()), map[place]int{}
	for i, at := range places {
		shares[at] = load.Healthy[i] + load.Degraded[i]
	}
	for n := range sources {
		s := &sources[n]
		for i := range s.Priorities {
			s.Priorities[i].Load = shares[place{n, s.Priorities[i].Priority}]
		}
		for i := range s.Hosts {
			host := &s.Hosts[i]
			host.Eligible = (host.Eligible || host.Health == Healthy) && shares[place{n, int(host.Priority)}] > 0
		}
	}
	return sources
}
