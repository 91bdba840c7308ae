package warm

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/hearth/hearth/internal/stats"
)

// Counters are Envoy's statistics of one subscription. They suit any goroutine once copied.
type Counters struct {
	Success, Rejected, Failure, Timeout uint32
	Version                             string    // of the last accepted update
	Updated                             time.Time // when that came
}

func (c *Counters) accept(version string, now time.Time) {
	c.Success++
	c.Version, c.Updated = version, now
}

func (c *Counters) add(more Counters) {
	c.Success, c.Rejected, c.Failure, c.Timeout = c.Success+more.Success, c.Rejected+more.Rejected, c.Failure+more.Failure, c.Timeout+more.Timeout
	if more.Updated.After(c.Updated) {
		c.Version, c.Updated = more.Version, more.Updated
	}
}

// CountersTable returns a table with no rows, for rows made by [Counters.Row]. Extra columns follow the common ones.
func CountersTable(pattern string, labels []string, extra ...stats.Column) stats.Table {
	return stats.Table{Pattern: pattern, Labels: labels, Texts: []string{"version_text"}, Columns: append([]stats.Column{
		{Name: "update_attempt"}, {Name: "update_success"}, {Name: "update_rejected"}, {Name: "update_failure"},
		{Name: "init_fetch_timeout"}, {Name: "update_time", Kind: stats.Gauge}, {Name: "version", Kind: stats.Gauge},
	}, extra...)}
}

// Stats returns a table with a row for each name in use, which stands for the %s of the pattern.
func (f *Feed[T]) Stats(pattern string) stats.Table {
	t, byName := CountersTable(pattern, []string{"envoy_xds_resource_name"}), map[string]Counters{}
	for r := range f.All() {
		sum := byName[r.Name] // two sources may have the name
		sum.add(r.Counters)
		byName[r.Name] = sum
	}
	for name, counters := range byName {
		t.Rows = append(t.Rows, counters.Row([]string{name}))
	}
	return t
}

// Row returns the counters, and the values of any extra columns, as a row of a [CountersTable].
func (c Counters) Row(keys []string, extra ...uint64) stats.Row {
	success, rejected, failure := uint64(c.Success), uint64(c.Rejected), uint64(c.Failure)
	var updated, version uint64
	if c.Success > 0 {
		updated, version = uint64(c.Updated.UnixMilli()), xxhash.Sum64String(c.Version)
	}
	values := append(make([]uint64, 0, 7+len(extra)), 1+success+rejected+failure, success, rejected, failure, uint64(c.Timeout), updated, version)
	return stats.Row{Keys: keys, Values: append(values, extra...), Texts: []string{c.Version}}
}
