// Package sds fills the secret holders of clusters and listeners, from the bootstrap or from a discovery service.
package sds

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/recent"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/proto/protoeq"
	"github.com/hearth/hearth/internal/proto/xdstp"
	"github.com/hearth/hearth/internal/stats"
)

var message = (*tlsv3.Secret)(nil).ProtoReflect().Descriptor()

// Manager holds the secrets of one server.
type Manager struct {
	env    *warm.Env
	feed   *warm.Feed[*delivered]
	static map[string]static // fixed before anything is built

	closing closing

	// The clusters of a mesh share the few messages that name their secrets' sources, so the latest are remembered.
	sources recent.List[resolved]
}

type resolved struct {
	config *corev3.ConfigSource
	ref    source.Ref
}

type static struct {
	wire   []byte
	secret *secret.Secret // nil if it was rejected
}

// New returns a manager with no secrets.
func New(env *warm.Env) *Manager {
	return &Manager{env: env, static: map[string]static{}, feed: warm.NewFeed(env, warm.FeedOptions[*delivered]{
		Kind: "secret", Service: "SDS", Message: message, Decode: decode, Verdict: func(d *delivered) *warm.Verdict { return d.verdict },
		Closed: closed, Guards: func(d *delivered) bool { return d != nil && d.secret.IsValidation() },
	})}
}

// delivered is one version of a secret from SDS.
type delivered struct {
	secret  *secret.Secret
	verdict *warm.Verdict // nil unless it is closed
}

var errRereading = warm.Transient(errors.New("its files will be read again"))

// decode lets a validation context with a lack take effect closed, since the one before may trust peers that this does not.
func decode(wire []byte, r config.Report) *delivered {
	own := r.Fork()
	s := secret.Decode(wire, own)
	if s == nil && own.Valid() && protoeq.Only(message, wire, "validation_context") != nil { // it is too large to decode
		return closed(own.Err())
	}
	if s == nil || own.Err() == nil {
		r.Merge(own)
		if errors.Is(own.Err(), secret.ErrFiles) {
			r.Fail("", errRereading)
		}
		return &delivered{secret: s}
	}
	own.Contain(closedPart)
	verdict, err := warm.Judge(own)
	r.Fail("", err)
	return &delivered{s, verdict}
}

const closedPart = "the whole validation context"

// closed stands in for a validation context that cannot be decoded or held.
func closed(lack error) *delivered {
	part := config.Closed{Part: closedPart, Cause: config.Finding{Err: lack}}
	return &delivered{secret.ClosedValidation(lack), &warm.Verdict{NACK: lack, Closed: []config.Closed{part}}}
}

// AddStatic loads a secret of the bootstrap. Call it before any cluster or listener is built.
func (m *Manager) AddStatic(s *tlsv3.Secret, r config.Report) {
	if _, taken := m.static[s.GetName()]; taken {
		r.Invalid("name", "there is another secret named %q", s.GetName())
	}
	wire, err := proto.Marshal(s)
	r.Fail("", err)
	m.static[s.GetName()] = static{wire, secret.Decode(wire, r)}
}

// Needs is the secrets that a version must wait for.
type Needs []need

type need struct {
	holder *secret.Holder
	source source.Ref
}

// Resolve fills the holders of static secrets, and checks the sources of the others. It suits any goroutine.
func (m *Manager) Resolve(holders []*secret.Holder, r config.Report) Needs {
	needs := make(Needs, 0, len(holders))
	for _, h := range holders {
		if h.Source() != nil {
			needs = append(needs, need{h, m.resolve(h.Name(), h.Source(), r)})
			continue
		}
		switch s, found := m.static[h.Name()]; {
		case !found:
			r.Invalid("", "secret %q has no sds_config, and is not among the bootstrap's static secrets", h.Name())
		case s.secret != nil: // otherwise the bootstrap is rejected already
			r.Fail("", h.Set(s.secret))
		}
	}
	return needs
}

// resolve names the secret in its findings, since r stands at the transport socket and a holder has no path.
func (m *Manager) resolve(name string, cfg *corev3.ConfigSource, r config.Report) source.Ref {
	if known := m.sources.Find(func(k *resolved) bool { return k.config == cfg }); known != nil && !xdstp.Is(name) {
		return known.ref
	}
	own := config.NewReport()
	ref := m.env.Sources.ResolveFor(name, cfg, own.At("sds_config"))
	faults, failed := errors.AsType[config.Findings](own.Err())
	for _, f := range faults {
		r.Fail("", fmt.Errorf("secret %q: %w", name, f))
	}
	for _, f := range own.Ignored() {
		r.Ignore("", f.Err.Error())
	}
	if !failed && !xdstp.Is(name) && own.Ignored() == nil && !ref.File && !slices.ContainsFunc(cfg.GetApiConfigSource().GetGrpcServices(), mayReadFiles) {
		m.sources.Add(&resolved{cfg, ref})
	}
	return ref
}

// mayReadFiles is true of a service whose verdict can change while its configuration does not.
func mayReadFiles(s *corev3.GrpcService) bool { return s.GetGoogleGrpc() != nil }

// Want makes c wait for its secrets, and keeps them current afterwards. Call it in [warm.Driver.Admit].
func (m *Manager) Want(c *warm.Candidate, needs Needs) {
	for _, n := range needs {
		holder := n.holder
		m.feed.Want(c, warm.Use[*delivered]{Source: n.source, Name: holder.Name(), Apply: func(d *delivered) error { return m.fill(holder, d.secret) }})
	}
}

func (m *Manager) fill(h *secret.Holder, s *secret.Secret) error {
	err := h.Set(s)
	if err == nil && s.IsClosed() {
		m.distrust(h)
	}
	return err
}

// Stats returns sds.<name>.*. Call it on the loop.
func (m *Manager) Stats() stats.Table { return m.feed.Stats("sds.%s") }

// Dump describes every secret, unredacted. Call it on the loop.
func (m *Manager) Dump() *adminv3.SecretsConfigDump {
	dump := new(adminv3.SecretsConfigDump)
	for name, s := range m.static {
		dump.StaticSecrets = append(dump.StaticSecrets, &adminv3.SecretsConfigDump_StaticSecret{Name: name, Secret: warm.Pack(message, s.wire)})
	}
	slices.SortFunc(dump.StaticSecrets, func(a, b *adminv3.SecretsConfigDump_StaticSecret) int { return cmp.Compare(a.Name, b.Name) })
	for _, r := range m.feed.Sorted() {
		entry := &adminv3.SecretsConfigDump_DynamicSecret{Name: r.Name, VersionInfo: "uninitialized"}
		entry.ClientStatus, entry.ErrorState = r.ClientStatus()
		if r.Wire == nil {
			dump.DynamicWarmingSecrets = append(dump.DynamicWarmingSecrets, entry)
			continue
		}
		entry.VersionInfo, entry.LastUpdated, entry.Secret = r.Version, warm.Timestamp(r.Updated), warm.Pack(message, r.Wire)
		dump.DynamicActiveSecrets = append(dump.DynamicActiveSecrets, entry)
	}
	return dump
}
