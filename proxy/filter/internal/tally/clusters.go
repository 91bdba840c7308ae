package tally

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/stats"
	"github.com/hearth/hearth/upstream"
)

// Clusters keeps a filter's counters for each cluster. Clusters may come and go for all of the filter's life, so the counters
// of those that have gone are dropped as new ones come. It suits any goroutine.
type Clusters struct {
	registry *stats.Registry
	stem     string
	values   []string

	mu      sync.RWMutex
	byName  map[string]*ofCluster
	sweepAt int // how many there are when those that have gone are next dropped
}

type ofCluster struct {
	handle   *upstream.Cluster
	scope    *stats.Scope
	counters map[counterKey]*atomic.Uint64
}

type counterKey struct {
	name   string
	values [2]string
}

// NewClusters names counters "cluster.<cluster>.<stem>.<name>", until the filter closes. The values are those of the stem's first labels.
func NewClusters(fc *lds.FilterContext, stem string, values ...string) *Clusters {
	c := &Clusters{registry: fc.Report.Stats(), stem: stem, values: values, byName: map[string]*ofCluster{}}
	fc.OnClose(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.drop(func(*upstream.Cluster) bool { return true })
		c.registry = nil // a late count is shown nowhere
	})
	return c
}

// Count adds one to a counter. The values, two at most, are those of the stem's other labels. It counts nothing for nil, or for a
// name that has no cluster and so may be a client's invention.
func (c *Clusters) Count(cluster *upstream.Cluster, name string, values ...string) {
	if cluster == nil || !cluster.Exists() {
		return
	}
	key := counterKey{name: name}
	copy(key.values[:], values)
	var counter *atomic.Uint64
	c.mu.RLock()
	if own := c.byName[cluster.Name()]; own != nil {
		counter = own.counters[key]
	}
	c.mu.RUnlock()
	if counter == nil {
		counter = c.declare(cluster, key, len(values))
	}
	counter.Add(1)
}

func (c *Clusters) declare(cluster *upstream.Cluster, key counterKey, values int) *atomic.Uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	own := c.byName[cluster.Name()]
	if own == nil {
		if len(c.byName) >= c.sweepAt {
			c.drop(func(handle *upstream.Cluster) bool { return !handle.Exists() })
			c.sweepAt = 2 * len(c.byName)
		}
		own = &ofCluster{cluster, c.registry.NewScope(), map[counterKey]*atomic.Uint64{}}
		c.byName[cluster.Name()] = own
	}
	labels := slices.Concat([]string{cluster.Name()}, c.values, key.values[:values])
	own.counters[key] = own.scope.Counter("cluster.{envoy_cluster_name}."+c.stem+"."+key.name, labels...)
	return own.counters[key]
}

func (c *Clusters) drop(gone func(*upstream.Cluster) bool) {
	for name, own := range c.byName {
		if gone(own.handle) {
			own.scope.Close()
			delete(c.byName, name)
		}
	}
}
