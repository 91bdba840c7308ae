package admin

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/upstream"
)

// failureShown is how long a host's last error stays on the overview.
const failureShown = 10 * time.Minute

type cluster struct {
	Name                         string
	Healthy, Degraded, Unhealthy int
	Failing                      int // hosts whose traffic has met an error lately
	Panic                        bool
	Hosts                        shortList[host]
}

type host struct {
	Address, Health string
	Trouble         string // why it takes no traffic, and what its traffic last met
}

// trouble orders clusters: those whose hosts are all down, those with some down or failing, those with none, then the sound ones.
func (c cluster) trouble() int {
	switch {
	case c.Healthy == 0 && c.Hosts.Total > 0:
		return 0
	case c.Healthy < c.Hosts.Total, c.Failing > 0:
		return 1
	case c.Hosts.Total == 0:
		return 2
	default:
		return 3
	}
}

func (h *handler) clusterHealth(search string) shortList[cluster] {
	var all []cluster
	for _, name := range h.server.Clusters() {
		if strings.Contains(name, search) {
			all = append(all, summarize(name, h.server.Hosts(name)))
		}
	}
	order.Stable(all, func(a, b cluster) int { return a.trouble() - b.trouble() })
	short := shortList[cluster]{Items: all[:min(len(all), shownClusters)], Total: len(all)}
	for i := range short.Items {
		c := &short.Items[i]
		hosts := h.server.Hosts(c.Name)
		panicking := h.server.InPanic(c.Name)
		*c = summarize(clip(c.Name), hosts)
		c.Panic = panicking
		order.Stable(hosts, func(a, b upstream.HostStatus) int {
			return cmp.Or(cmp.Compare(b.Health, a.Health), lastFailed(b.Host).Compare(lastFailed(a.Host)))
		})
		for _, s := range hosts[:min(len(hosts), shownHosts)] {
			c.Hosts.Items = append(c.Hosts.Items, host{clip(s.Host.Addr().String()), s.Health.String(), troubleOf(s.Host)})
		}
	}
	return short
}

func summarize(name string, hosts []upstream.HostStatus) cluster {
	c := cluster{Name: name, Hosts: shortList[host]{Total: len(hosts)}}
	for _, s := range hosts {
		if time.Since(lastFailed(s.Host)) < failureShown {
			c.Failing++
		}
		switch s.Health {
		case upstream.Healthy:
			c.Healthy++
		case upstream.Degraded:
			c.Degraded++
		default:
			c.Unhealthy++
		}
	}
	return c
}

func lastFailed(h *upstream.Host) time.Time {
	if f := h.LastFailure(); f != nil {
		return f.At
	}
	return time.Time{}
}

func troubleOf(h *upstream.Host) string {
	var parts []string
	switch reason, since := h.Reason(), h.Since(); {
	case reason == "":
	case since.IsZero():
		parts = append(parts, reason)
	default:
		parts = append(parts, fmt.Sprintf("for %v %s", round(time.Since(since)), reason))
	}
	if f := h.LastFailure(); f != nil && time.Since(f.At) < failureShown {
		parts = append(parts, fmt.Sprintf("last error, %v ago: %v", round(time.Since(f.At)), f.Err))
	}
	return clip(strings.Join(parts, "; "))
}
