package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hearth/hearth/internal/net/tlsconf"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/upstream"
)

// maxHostsExplained bounds the hosts that an explanation lists.
const maxHostsExplained = 100

// Explain says what would become of a request, and why. It is a dry run: it sends nothing, resolves no name and counts
// nothing. The error is for a malformed question; a request that would fail has an explanation like any other.
func (s *Server) Explain(ctx context.Context, q lds.Question) (lds.Explanation, error) {
	d, err := s.listeners.Explain(ctx, q)
	if err != nil {
		return lds.Explanation{}, err
	}
	if d.Cluster != nil {
		s.explainCluster(d)
	}
	d.Outcome = cmp.Or(d.Outcome, "reaches the end of its filter chain")
	if len(d.Untried) > 0 {
		d.Outcome += " (not tried, and so may decide otherwise: " + strings.Join(d.Untried, ", ") + ")"
	}
	return d.Explanation, nil
}

func (s *Server) explainCluster(d *lds.DryRun) {
	c, name := d.Cluster, d.Cluster.Name()
	if err := c.Err(); err != nil {
		d.Fail("cluster", name, "%v", err)
		return
	}
	hosts, fit := s.upstream.Peek(name), 0
	type tally struct{ fit, all int }
	var order []uint32
	priorities := map[uint32]tally{}
	for _, h := range hosts {
		t, seen := priorities[h.Priority]
		if !seen {
			order = append(order, h.Priority)
		}
		t.all++
		if h.Health != upstream.Unhealthy {
			t.fit++
			fit++
		}
		priorities[h.Priority] = t
	}
	d.Note("cluster", name, "has %d of %d hosts fit for traffic", fit, len(hosts))
	if c.InPanic() {
		d.Note("cluster", name, "is in panic: too few hosts are healthy, so health is disregarded")
	}
	slices.Sort(order)
	for _, p := range order {
		d.Note("priority", fmt.Sprint(p), "has %d of %d hosts fit for traffic", priorities[p].fit, priorities[p].all)
	}
	slices.SortStableFunc(hosts, func(a, b upstream.HostStatus) int { return cmp.Compare(b.Health, a.Health) })
	for _, h := range hosts[:min(len(hosts), maxHostsExplained)] {
		d.Note("host", h.Host.Addr().String(), "%s", describeHost(h, d.Subset))
	}
	if more := len(hosts) - maxHostsExplained; more > 0 {
		d.Note("host", "", "and %d more, in /clusters", more)
	}
	sockets, missing := s.upstream.Credentials(name)
	for _, own := range sockets {
		for _, cert := range own.Leaves {
			d.Note("certificate", tlsconf.NameOf(cert), "is the cluster's, and %s", tlsconf.Expiry(cert))
		}
		if own.Authority != nil {
			d.Note("certificate", tlsconf.NameOf(own.Authority), "is the first authority that the cluster trusts, and %s", tlsconf.Expiry(own.Authority))
		}
	}
	if missing != nil {
		d.Note("certificate", "", "a transport socket has no credentials: %v", missing)
	}
	switch onDemand, closed := s.upstream.Hostless(name); {
	case closed != nil:
		d.Fail("cluster", name, "is closed: %v", closed)
	case onDemand:
		d.Outcome = "goes to cluster " + name + ", which needs an original destination to connect to"
	case len(hosts) == 0:
		d.Fail("cluster", name, "has no host")
	case fit == 0 && !c.InPanic():
		d.Fail("cluster", name, "has no host that is fit for traffic")
	default:
		d.Outcome = "goes to cluster " + name
	}
}

func describeHost(h upstream.HostStatus, labels bool) string {
	text := fmt.Sprintf("is %s, at priority %d", h.Health, h.Priority)
	if labels {
		text += fmt.Sprintf(", with labels %v", h.Host.Metadata("envoy.lb").AsMap())
	}
	if reason := h.Host.Reason(); reason != "" {
		text += ": " + reason
	}
	if since := h.Host.Since(); !since.IsZero() {
		text += ", since " + since.UTC().Format(time.RFC3339)
	}
	if failure := h.Host.LastFailure(); failure != nil {
		text += fmt.Sprintf("; last failure at %s: %v", failure.At.UTC().Format(time.RFC3339), failure.Err)
	}
	return text
}
