package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth/hearth/internal/base/order"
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
		d.Uncertain = true
		d.Outcome += " (not tried, and so may decide otherwise: " + strings.Join(d.Untried, ", ") + ")"
	}
	return d.Explanation, nil
}

func (s *Server) explainCluster(d *lds.DryRun) {
	name := d.Cluster.Name()
	survey := s.upstream.Survey(name, d.Hint)
	waits := s.waitsOf(name)
	switch {
	case survey.Absent != nil && d.FetchesCluster:
		d.Add(lds.Doubtful, "cluster", name, "%v%s", survey.Absent, waits)
		d.Outcome = "goes to cluster " + name + " if the control plane sends it"
		return
	case survey.Absent != nil:
		d.Fail("cluster", name, "%v%s", survey.Absent, waits)
		return
	case survey.Closed != nil:
		d.Fail("cluster", name, "is closed: %v", survey.Closed)
		return
	case survey.Rejected != nil:
		d.Add(lds.Doubtful, "cluster", name, "serves an earlier version, since the latest was rejected: %v", survey.Rejected)
	case waits != "":
		d.Add(lds.Doubtful, "cluster", name, "serves an earlier version while the latest warms%s", waits)
	}
	if survey.OnDemand {
		d.Note("cluster", name, "makes a host for each destination")
		s.explainCredentials(d, name)
		d.Outcome = "goes to cluster " + name + ", which connects to the request's own destination"
		return
	}
	if len(survey.Sources) != 1 || survey.Sources[0].Name != name {
		d.Note("cluster", name, "is an aggregate, and %d of its members list hosts", len(survey.Sources))
	}
	var hosts []upstream.SurveyedHost
	for _, source := range survey.Sources {
		explainSource(d, source)
		s.explainCredentials(d, source.Name)
		hosts = append(hosts, source.Hosts...)
	}
	conclude(d, survey, hosts)
	for _, source := range survey.Sources {
		if len(source.OpenBreakers) > 0 && !d.Fails && slices.ContainsFunc(source.Hosts, func(h upstream.SurveyedHost) bool { return h.Eligible }) {
			d.Uncertain = true
			d.Outcome += "; cluster " + source.Name + " is at its " + strings.Join(source.OpenBreakers, " and ")
		}
	}
}

// waitsOf says, as the end of a sentence, what a warming cluster waits for. It is empty for any other.
func (s *Server) waitsOf(cluster string) (text string) {
	for _, pending := range s.Status().Pending {
		if pending.Kind == "cluster" && pending.Name == cluster {
			for _, w := range pending.Waits {
				text += "; it " + w.String()
			}
		}
	}
	return text
}

func explainSource(d *lds.DryRun, c upstream.SurveyedCluster) {
	d.Note("cluster", c.Name, "lists %s", hostCount(c.Listed))
	if c.Dropped > 0 {
		d.Uncertain = true
		d.Add(lds.Doubtful, "cluster", c.Name, "drops %g%% of its requests, as the control plane asks", c.Dropped)
	}
	for _, limit := range c.OpenBreakers {
		d.Add(lds.Doubtful, "circuit breaker", c.Name, "is at its %s, so a request may wait or overflow", limit)
	}
	labels := ""
	if d.Hint.Subset != nil {
		labels = d.Hint.Subset.String()
	}
	if c.Subset != "" {
		d.Note("subset", labels, "%s: %s", c.Subset, hostCount(len(c.Hosts)))
	} else if labels != "" {
		d.Add(lds.Missed, "subset", labels, "the cluster has no subsets, so the labels do not count")
	}
	for _, p := range c.Priorities {
		mark, text := lds.Taken, fmt.Sprintf("takes %d%% of the load, with %d of %s healthy", p.Load, p.Healthy, hostCount(p.Hosts))
		if p.Degraded > 0 {
			text += fmt.Sprintf(" and %d degraded", p.Degraded)
		}
		switch {
		case p.Load == 0:
			mark = lds.Missed
		case p.Refuses:
			mark, text = lds.Doubtful, text+"; it is in panic, so its requests fail (fail_traffic_on_panic)"
		case p.Panic:
			mark, text = lds.Doubtful, text+"; it is in panic, so health is disregarded"
		}
		d.Add(mark, "priority", strconv.Itoa(p.Priority), "%s", text)
	}
	hosts := slices.Clone(c.Hosts)
	order.Stable(hosts, func(a, b upstream.SurveyedHost) int {
		return cmp.Or(cmp.Compare(markOf(b), markOf(a)), cmp.Compare(b.Health, a.Health))
	})
	for _, h := range hosts[:min(len(hosts), maxHostsExplained)] {
		d.Add(markOf(h), "host", h.Host.Addr().String(), "%s", describeHost(h, c.Subset != ""))
	}
	if more := len(hosts) - maxHostsExplained; more > 0 {
		d.Note("host", "", "and %d more, in /clusters", more)
	}
}

func hostCount(n int) string {
	if n == 1 {
		return "1 host"
	}
	return strconv.Itoa(n) + " hosts"
}

func markOf(h upstream.SurveyedHost) lds.Mark {
	switch {
	case !h.Eligible:
		return lds.Missed
	case h.Failing, h.Health == upstream.Unhealthy:
		return lds.Doubtful
	}
	return lds.Taken
}

func describeHost(h upstream.SurveyedHost, labelled bool) string {
	text := "is " + h.Health.String()
	if since := h.Host.Since(); !since.IsZero() {
		text += " since " + since.UTC().Format(time.RFC3339)
	}
	if h.Failing && h.Health != upstream.Unhealthy {
		text += " but failing"
	}
	text += fmt.Sprintf(", at priority %d", h.Priority)
	if labels := h.Host.Metadata("envoy.lb"); labelled && labels != nil {
		shown, _ := json.Marshal(labels.AsMap()) // AsMap gives only what JSON has
		text += ", with the labels " + string(shown)
	}
	if reason := h.Host.Reason(); reason != "" {
		text += ": " + reason
	}
	if failure := h.Host.LastFailure(); failure != nil {
		text += fmt.Sprintf("; last failure at %s: %v", failure.At.UTC().Format(time.RFC3339), failure.Err)
	}
	return text
}

func (s *Server) explainCredentials(d *lds.DryRun, cluster string) {
	sockets, missing := s.upstream.Credentials(cluster)
	for _, own := range sockets {
		own.List("cluster", d.NoteCertificate)
	}
	if missing != nil {
		d.Uncertain = true
		d.Add(lds.Doubtful, "certificate", "", "a transport socket has no credentials: %v", missing)
	}
}

// conclude sums up the hosts, and names the cause at the first one that is in trouble.
func conclude(d *lds.DryRun, survey upstream.Survey, hosts []upstream.SurveyedHost) {
	name, panics := d.Cluster.Name(), false
	for _, c := range survey.Sources {
		panics = panics || slices.ContainsFunc(c.Priorities, func(p upstream.SurveyedPriority) bool { return p.Panic && p.Load > 0 })
	}
	if panics {
		name += ", which is in panic"
	}
	eligible := slices.DeleteFunc(slices.Clone(hosts), func(h upstream.SurveyedHost) bool { return !h.Eligible })
	doubtful := slices.DeleteFunc(slices.Clone(eligible), func(h upstream.SurveyedHost) bool { return markOf(h) != lds.Doubtful })
	switch {
	case len(hosts) == 0 && len(survey.Sources) == 1 && survey.Sources[0].Listed > 0:
		d.Fail("cluster", name, "has no host for it: %s", survey.Sources[0].Subset)
	case len(hosts) == 0:
		d.Fail("cluster", name, "has no host")
	case len(eligible) == 0:
		worst := slices.MaxFunc(hosts, func(a, b upstream.SurveyedHost) int { return cmp.Compare(a.Health, b.Health) })
		d.Fail("cluster", name, "has no host that takes traffic; %s", troubleOf(worst))
	case len(doubtful) > 0:
		d.Uncertain = true
		d.Outcome = fmt.Sprintf("goes to cluster %s, with trouble at %d of %s; %s", name, len(doubtful), hostCount(len(eligible)), troubleOf(doubtful[0]))
	default:
		d.Outcome = fmt.Sprintf("goes to cluster %s, with %s to choose from", name, hostCount(len(eligible)))
	}
}

func troubleOf(h upstream.SurveyedHost) string {
	cause := h.Host.Reason()
	if cause == "" && h.Failing {
		cause = h.Host.LastFailure().Err.Error()
	}
	return h.Host.Addr().String() + ": " + cmp.Or(cause, "it is "+h.Health.String())
}
