package cds

import (
	"cmp"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/assignment"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/proto/protoeq"
	"github.com/hearth/hearth/upstream"
)

const (
	dnsTimeout = 15 * time.Second
	// A changed EDS cluster gives the control plane this long to send a fresh assignment before it uses the held one.
	grace = time.Second
	// Transport sockets can depend on endpoint metadata, so a serving cluster whose sockets changed waits longer.
	socketGrace = 15 * time.Second
)

// cluster is one version of a cluster.
type cluster struct {
	*upstream.Version
	service   service // zero outside an EDS cluster
	endpoints *warm.Usage[*assignment.Assignment]
	usedHeld  uint32 // how many versions of the name went active on a held assignment
	built     *built // nil once admitted
}

// service is the identity of an assignment.
type service struct{ source, name string }

// built is what Build passes on to Admit.
type built struct {
	name    string
	wire    []byte
	source  source.Ref
	secrets sds.Needs
}

// driver is the [warm.Driver] for clusters.
type driver struct{ *Manager }

func (d driver) Build(name string, wire []byte, r config.Report) *cluster {
	cfg := d.decoder.decode(wire, r)
	if cfg == nil {
		return nil
	}
	if cfg.GetName() != name {
		r.Invalid("name", "%q differs from the name that the resource was sent under", cfg.GetName())
	}
	cfg.Name = name // one copy of the text
	if eds := cfg.GetEdsClusterConfig(); eds != nil && eds.GetServiceName() == name {
		eds.ServiceName = name
	}
	c := &cluster{Version: d.upstream.Build(cfg, r), built: &built{name: name, wire: wire}}
	if cfg.GetType() == clusterv3.Cluster_EDS {
		eds := cfg.GetEdsClusterConfig()
		c.built.source = d.env.Sources.Resolve(eds.GetEdsConfig(), r.At("eds_cluster_config.eds_config"))
		c.service = service{c.built.source.Key(), cmp.Or(eds.GetServiceName(), name)}
	}
	if c.Version == nil {
		return nil
	}
	c.built.secrets = d.secrets.Resolve(c.Secrets(), r.At("transport_socket"))
	return c
}

func (d driver) Admit(candidate *warm.Candidate, c, active, warming *cluster, static bool) (initmgr.Phase, error) {
	b := c.built
	c.built = nil
	isEDS := c.service != service{}
	if isEDS {
		c.endpoints = d.assignments.Want(candidate, warm.Use[*assignment.Assignment]{
			Source: b.source, Name: c.service.name, Apply: c.Assign, Grace: d.grace(c, b, active, warming),
		})
	}
	if c.NeedsDNS() {
		candidate.Await(initmgr.Wait{Kind: "DNS"}, dnsTimeout, c.Resolve)
	}
	d.secrets.Want(candidate, b.secrets)
	if timeout := c.CheckTimeout(); timeout > 0 {
		candidate.AwaitLast(initmgr.Wait{Kind: "first health checks"}, timeout, func(report func(error)) {
			c.Check(func() { report(nil) })
		})
	}

	secondary := isEDS && !b.source.File
	switch {
	case static && secondary:
		return initmgr.StaticSecondary, nil
	case static:
		return initmgr.StaticPrimary, nil
	case secondary:
		return initmgr.Secondary, nil
	default:
		return initmgr.Primary, nil
	}
}

// grace is how long c waits for a fresh assignment if one is held. Only a changed user of that assignment waits at
// all, and not for a file, which does not follow CDS.
func (d driver) grace(c *cluster, b *built, active, warming *cluster) time.Duration {
	switch {
	case b.source.File:
		return 0
	case active != nil && active.service == c.service:
		if !protoeq.Equal(message, sockets(d.set.Get(b.name).Active.Wire), sockets(b.wire)) {
			return socketGrace
		}
		return grace
	case warming != nil && warming.service == c.service:
		return grace
	default:
		return 0
	}
}

// sockets returns the encoded cluster with only the fields that choose transport sockets.
func sockets(wire []byte) (kept []byte) {
	for len(wire) > 0 {
		number, _, size := protowire.ConsumeField(wire)
		if size < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil {
			switch field.Name() {
			case "transport_socket", "transport_socket_matches", "transport_socket_matcher":
				kept = append(kept, wire[:size]...)
			}
		}
		wire = wire[size:]
	}
	return kept
}

func (driver) Activate(c, old *cluster) error {
	c.Activate()
	if old != nil {
		c.usedHeld = old.usedHeld
		old.Close()
	}
	if c.endpoints != nil && c.endpoints.UsedHeld() {
		c.usedHeld++
	}
	return nil
}

func (driver) Discard(c *cluster) { c.Close() }

func (driver) Remove(c *cluster) { c.Close() }
