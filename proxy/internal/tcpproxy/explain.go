package tcpproxy

import (
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/stream"
)

func (p *proxy) explain(d *lds.DryRun, name string) {
	info := stream.NewInfo(d.Conn)
	d.Hint = p.choose(info)
	d.Cluster = info.Cluster
	if n := len(p.targets.Items()); n > 1 {
		d.Note("network filter", name, "draws one of %d weighted clusters", n)
	}
	d.Note("network filter", name, "relays the connection to cluster %s", d.Cluster.Name())
	if p.fetch != nil && !d.Cluster.Exists() {
		d.FetchesCluster = true
		d.Skip("network filter", name, "would ask the control plane for the cluster")
	}
}
