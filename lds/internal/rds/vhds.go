package rds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/warm"
)

// A table with a vhds field gets more virtual hosts from a wildcard subscription: those named "<table>/<anything>". The table
// is compiled anew with them at each change. A request for an unknown host may subscribe to the alias "<table>/<host>", which
// makes the control plane add its virtual host to the wildcard.

// maxMergeRounds bounds the compilations that one update may take to set its invalid virtual hosts apart.
const maxMergeRounds = 8

var hostMessage = (*routev3.VirtualHost)(nil).ProtoReflect().Descriptor()

// A virtual host is kept as its bytes alone.
type (
	host  = warm.Member[*struct{}]
	hosts = warm.Members[*struct{}]
)

func newHostFeed(env *warm.Env) *warm.Feed[*hosts] {
	return warm.NewCollections(env, warm.CollectionOptions[*struct{}]{
		Kind: "virtual hosts of route table", Service: "VHDS", Message: hostMessage, Matching: []protoreflect.Name{"name", "domains"},
		Of: func(name string) string { return name[:max(strings.LastIndexByte(name, '/'), 0)] },
		Decode: func(wire []byte, r config.Report) *struct{} {
			if cfg := new(routev3.VirtualHost); r.CheckSize(hostMessage, wire) {
				r.Fail("", proto.Unmarshal(wire, cfg))
				r.Validate(cfg)
			}
			return nil
		},
	})
}

// merger compiles one version of a table with the virtual hosts of a collection.
type merger struct {
	watch   *Watch
	table   *table
	chosen  []*host          // a version of each member, those that serve already first
	refused map[string]error // by member
	lack    error            // of the whole collection
}

// merge is [Watch.prepare] for a table with its virtual hosts. One that is invalid keeps the version that the watch had.
func (w *Watch) merge(t *table, all *hosts, ignored *warm.IgnoredLog) (warm.Prepared, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edition := edition{t.serial, all.Serial}
	if w.merged == nil || w.merged.edition != edition {
		m := &merger{watch: w, table: t, refused: map[string]error{}, lack: all.Lack}
		m.choose(all)
		c := &compilation{edition: edition}
		m.run(c, ignored)
		if c.err != nil {
			return warm.Prepared{}, c.err
		}
		w.merged, w.good = c, make(map[string]*host, len(m.chosen))
		for _, h := range m.chosen {
			w.good[h.Name] = h
		}
	}
	return w.prepared(w.merged, t), nil
}

// choose puts the newcomers last, so that a clash of domains is theirs.
func (m *merger) choose(all *hosts) {
	var changed, added []*host
	for h := range all.All() {
		switch m.watch.good[h.Name] {
		case h:
			m.chosen = append(m.chosen, h)
		case nil:
			added = append(added, h)
		default:
			changed = append(changed, h)
		}
	}
	m.chosen = slices.Concat(m.chosen, changed, added)
}

func (m *merger) run(c *compilation, ignored *warm.IgnoredLog) {
	for range maxMergeRounds {
		cfg := new(routev3.RouteConfiguration)
		c.err = proto.Unmarshal(m.table.wire, cfg)
		own := len(cfg.GetVirtualHosts())
		var lacks config.Findings
		for i, h := range m.chosen {
			switch {
			case h.Lack == nil:
			case h.Wire == nil: // any request may be for it
				m.lack = cmp.Or[error](m.lack, fmt.Errorf("virtual host %q: %w", h.Name, h.Lack))
			default:
				lacks = append(lacks, config.Finding{Path: fmt.Sprintf("virtual_hosts[%d]", own+i), Err: h.Lack})
			}
			decoded := new(routev3.VirtualHost)
			c.err = errors.Join(c.err, proto.Unmarshal(h.Wire, decoded))
			cfg.VirtualHosts = append(cfg.VirtualHosts, decoded)
		}
		if c.err != nil {
			return
		}
		if m.lack != nil {
			lacks = append(lacks, config.Finding{Err: m.lack})
		}
		result, r := m.watch.Compile(cfg, lacks)
		var verdict *warm.Verdict
		verdict, c.err = warm.Judge(r)
		if c.err == nil {
			c.result, c.verdict = result, m.verdict(verdict, own)
			ignored.Note("route table", m.watch.Name, r.Ignored())
			return
		}
		if !m.setApart(c.err, own) {
			return
		}
	}
}

// blame returns the place in chosen of the virtual host that a path lies in, or a negative number, and the rest of the path.
func blame(path string, own int) (int, string) {
	var i int
	if n, _ := fmt.Sscanf(path, "virtual_hosts[%d]", &i); n != 1 {
		return -1, path
	}
	_, rest, _ := strings.Cut(path, "]")
	return i - own, strings.TrimPrefix(rest, ".")
}

// setApart gives up the invalid virtual hosts for their last good versions, and reports whether there were any.
func (m *merger) setApart(err error, own int) bool {
	findings, _ := errors.AsType[config.Findings](err)
	invalid := map[*host]bool{}
	for _, f := range findings {
		if i, path := blame(f.Path, own); i >= 0 && !errors.Is(f.Err, errors.ErrUnsupported) {
			invalid[m.chosen[i]] = true
			m.refused[m.chosen[i].Name] = config.Finding{Path: path, Err: f.Err}
		}
	}
	var earlier []*host
	m.chosen = slices.DeleteFunc(m.chosen, func(h *host) bool {
		if good := m.watch.good[h.Name]; invalid[h] && good != nil && good != h {
			earlier = append(earlier, good)
		}
		return invalid[h]
	})
	m.chosen = append(earlier, m.chosen...)
	return len(invalid) > 0
}

// verdict keeps what concerns the collection's virtual hosts. The table has had a verdict of its own.
func (m *merger) verdict(whole *warm.Verdict, own int) *warm.Verdict {
	v, lacking := new(warm.Verdict), map[string]error{}
	if m.lack != nil {
		v.Closed = []config.Closed{{Part: "the whole table", Cause: config.Finding{Err: m.lack}}}
	}
	if whole != nil {
		for _, part := range whole.Closed {
			if i, path := blame(part.Cause.Path, own); i >= 0 {
				v.Closed = append(v.Closed, part)
				lacking[m.chosen[i].Name] = config.Finding{Path: path, Err: part.Cause.Err}
			}
		}
		for _, f := range whole.Skipped {
			if i, _ := blame(f.Path, own); i >= 0 {
				v.Skipped = append(v.Skipped, f)
			}
		}
	}
	v.NACK = warm.MemberErrors(m.refused, lacking)
	return v
}

// FetchHost asks for the virtual host of an authority, and waits until the watch's table has it. For a table without
// vhds it does nothing. It suits any goroutine.
func (m *Manager) FetchHost(ctx context.Context, w *Watch, authority string) error {
	from := w.hostSource.Load()
	if from == nil {
		return nil
	}
	return m.aliases.Ask(ctx, *from, w.alias(authority), warm.DemandTimeout)
}

// KeepHost tells the manager that the virtual host of an authority is still in use. It suits any goroutine.
func (m *Manager) KeepHost(w *Watch, authority string) {
	if w.hostSource.Load() != nil {
		m.aliases.Touch(w.alias(authority))
	}
}

func (w *Watch) alias(authority string) string { return w.Name + "/" + strings.ToLower(authority) }
