package tcpproxy

import (
	"math/rand/v2"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/stream"
)

func (p *proxy) explain(d *lds.DryRun, name string) {
	to := p.targets.At(rand.Uint64())
	if n := len(p.targets.Items()); n > 1 {
		d.Note("network filter", name, "draws one of %d weighted clusters", n)
	}
	d.Note("network filter", name, "relays the connection to cluster %s, unless filter state names another", to.cluster.Name())
	to.subset.Explain(d, stream.NewInfo(d.Conn))
	d.Cluster = to.cluster
}
