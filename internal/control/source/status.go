package source

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/xds"
)

// Status describes one stream or file.
type Status struct {
	Name string // "ads", or the service and the source's key
	File bool
	xds.Status

	since time.Time // when it was started; zero before
}

// all lists the open sources, ADS first. The caller holds s.mu.
func (s *Set) all() []*open {
	var list []*open
	if s.ads != nil {
		list = append(list, s.ads)
	}
	for _, name := range slices.Sorted(maps.Keys(s.open)) {
		list = append(list, s.open[name])
	}
	return list
}

// Status describes each open source, ADS first.
func (s *Set) Status() []Status {
	s.mu.Lock()
	all, started := s.all(), s.started
	s.mu.Unlock()
	list := make([]Status, len(all))
	for i, o := range all {
		list[i] = Status{Name: o.name, File: o.file, Status: o.client.Status(), since: started}
		if !started.IsZero() && o.since.After(started) {
			list[i].since = o.since
		}
	}
	return list
}

// Resources yields [xds.Client.Resources] for each open source, with its name.
func (s *Set) Resources(typeURLs ...string) iter.Seq2[string, []xds.ResourceStatus] {
	return func(yield func(string, []xds.ResourceStatus) bool) {
		s.mu.Lock()
		all := s.all()
		s.mu.Unlock()
		for _, o := range all {
			if !yield(o.name, o.client.Resources(typeURLs...)) {
				return
			}
		}
	}
}

// Caches says whether the streams keep their resources on disk.
func (s *Set) Caches() bool { return s.opts.CacheDir != "" }

// FromCache says whether some stream serves cached resources that its control plane has not confirmed.
func (s *Set) FromCache() bool {
	return slices.ContainsFunc(s.Status(), func(status Status) bool { return status.FromCache })
}

// Stats returns the control_plane statistics.
func (s *Set) Stats() []stats.Table {
	ads := stats.Table{Pattern: "control_plane", Texts: []string{"identifier"}, Columns: []stats.Column{
		{Name: "connected_state", Kind: stats.Gauge},
		{Name: "pending_requests", Kind: stats.Gauge},
		{Name: "rate_limit_enforced", Kind: stats.Counter},
		{Name: "last_response_age_seconds", Kind: stats.Gauge},
		{Name: "serving_from_cache", Kind: stats.Gauge},
	}}
	others := ads
	others.Pattern, others.Labels = "control_plane.stream.%s", []string{"envoy_xds_stream"}
	for _, status := range s.Status() {
		switch row := status.row(); {
		case status.Name == adsKey:
			ads.Rows = append(ads.Rows, row)
		case !status.File:
			row.Keys = []string{status.Name}
			others.Rows = append(others.Rows, row)
		}
	}
	return slices.DeleteFunc([]stats.Table{ads, others}, func(t stats.Table) bool { return len(t.Rows) == 0 })
}

func (s Status) row() stats.Row {
	var state, age, cached uint64
	if s.Connected {
		state = 1
		if s.Failover {
			state = 2
		}
	}
	last := s.LastResponse
	if last.IsZero() { // a control plane that has never answered must not look fresh
		last = s.since
	}
	if !last.IsZero() {
		age = uint64(time.Since(last).Seconds())
	}
	if s.FromCache {
		cached = 1
	}
	return stats.Row{Values: []uint64{state, uint64(s.Pending), s.RateLimited, age, cached}, Texts: []string{s.ControlPlane}}
}
