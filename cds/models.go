package cds

import (
	"maps"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream"
	"github.com/hearth/hearth/upstream/extension"
)

// These bound the memory that the keys of models take.
const (
	maxModels = 256
	maxKey    = 4 << 10
)

// models spares most clusters of a mesh their decoding, validation and parsing. They come in a few shapes, within which
// only the names differ: see [outline]. One of a shape is built in full, and the others are copies of it.
//
// It is safe for concurrent use.
type models struct {
	mu       sync.Mutex // held to replace byKey
	byKey    atomic.Pointer[modelMap]
	outlines sync.Pool // of *outline
}

// modelMap never changes, so that builds on many processors need share no lock. A model lasts as long as a copy does, and so
// do the files that it has read.
type modelMap map[string]weak.Pointer[model]

// model is what came of building a cluster that had no fault.
type model struct {
	version  *upstream.Version // never serves
	source   extension.Assigned
	findings config.Report
}

// build returns a copy if there is a model, and otherwise builds the cluster in full. The report must have no findings yet.
func (ms *models) build(clusters *upstream.Manager, name string, wire []byte, r config.Report) built {
	o, _ := ms.outlines.Get().(*outline)
	if o == nil {
		o = new(outline)
	}
	defer ms.outlines.Put(o)
	if !o.read(wire) || string(o.name) != name || len(o.key) > maxKey {
		return buildInFull(clusters, name, wire, r)
	}
	if m := ms.find(o.key); m != nil {
		source := m.source
		source.ServiceName = text(o.serviceName, name)
		if version := m.version.Copy(name, text(o.statName, name), source.ServiceName, o.sockets); version != nil {
			r.Merge(m.findings)
			return built{version: version, source: source, model: m}
		}
	}
	b := buildInFull(clusters, name, wire, r)
	source, assigned := b.source.(extension.Assigned)
	if !assigned || r.Err() != nil {
		return b
	}
	if version := b.version.Copy(name, "", "", o.sockets); version != nil {
		m := &model{version, source, r.Fork()}
		m.findings.Merge(r)
		ms.keep(o.key, m)
	}
	return b
}

// text copies wire, unless it spells the name.
func text(wire []byte, name string) string {
	if string(wire) == name {
		return name
	}
	return string(wire)
}

func (ms *models) known() modelMap {
	if known := ms.byKey.Load(); known != nil {
		return *known
	}
	return nil
}

func (ms *models) find(key []byte) *model { return ms.known()[string(key)].Value() }

func (ms *models) keep(key []byte, m *model) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	next := maps.Clone(ms.known())
	if next == nil || len(next) >= maxModels {
		next = modelMap{}
	}
	next[string(key)] = weak.Make(m)
	ms.byKey.Store(&next)
}
