// Package cds applies Cluster resources: it builds each, warms it, and swaps it in for the version before. Package
// server drives it; other programs have no need to import it.
package cds

import (
	"sync"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/eds"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/upstream"
)

var message = (*clusterv3.Cluster)(nil).ProtoReflect().Descriptor()

// Manager holds the static and dynamic clusters of one server. Its methods are for the control goroutine, unless they
// say otherwise.
type Manager struct {
	env         *warm.Env
	set         *warm.Set[*cluster]
	upstream    *upstream.Manager
	secrets     *sds.Manager
	models      models
	assignments *eds.Manager
	demands     *warm.Demands
	own         sync.Mutex // held through each change from code
}

// NewManager returns a manager with no clusters. Logs and status pages call them by the kind, such as "cluster".
func NewManager(kind string, env *warm.Env, clusters *upstream.Manager, secrets *sds.Manager) *Manager {
	m := &Manager{env: env, upstream: clusters, secrets: secrets, assignments: eds.NewManager(env)}
	m.set = warm.NewSet(env, warm.SetOptions{
		Kind: kind, Service: "CDS", Message: message, Fetch: initmgr.FirstCDS, OnRejection: clusters.NoteRejection,
	}, driver{m})
	m.demands = m.set.OnDemand()
	secrets.AddUser(kind, clusters.Dependents())
	return m
}

// Demands is how requests ask for clusters by name. It suits any goroutine.
func (m *Manager) Demands() *warm.Demands { return m.demands }

// AddStatic builds a cluster of the bootstrap, and starts nothing. Call it before Start.
func (m *Manager) AddStatic(c *clusterv3.Cluster, r config.Report) {
	wire, err := proto.Marshal(c)
	r.Fail("", err)
	m.set.AddStatic(c.GetName(), wire, r)
}

// Start enters the static clusters, and the subscription to from if that is not nil, into start-up.
func (m *Manager) Start(from *source.Ref) error {
	if from != nil {
		m.set.Subscribe(*from)
	}
	return m.set.Start()
}

// Close ends the subscription and every cluster.
func (m *Manager) Close() { m.set.Close() }
