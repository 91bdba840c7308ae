package lds

import (
	"cmp"
	"slices"

	"github.com/hearth/hearth/internal/net/secret"
)

// cutDistrusted cuts the connections of each chain that checks peers against a validation context which has closed.
func (m *Manager) cutDistrusted(closed func(*secret.Holder) bool) {
	m.cutChains(func(f *front, c *chain) bool {
		return slices.ContainsFunc(slices.Concat(c.tls.Secrets(), f.needs.allVerifiers(), c.needs.allVerifiers()), closed)
	})
}

// cutByFiles is cutDistrusted for validation contexts that their files have closed. It returns a lack for each active listener
// that has one.
func (m *Manager) cutByFiles() map[string]error {
	m.cutChains(func(f *front, c *chain) bool { return fileLack(f, c) != nil })
	listeners := m.callable.all()
	lacks := map[string]error{}
	for name, l := range listeners {
		for _, c := range l.chains {
			if lack := fileLack(l.front, c); lack != nil {
				lacks[name] = lack
			}
		}
	}
	return lacks
}

func fileLack(f *front, c *chain) error {
	lack := c.tls.FileLack()
	for _, h := range slices.Concat(f.needs.allVerifiers(), c.needs.allVerifiers()) {
		lack = cmp.Or(lack, h.FileLack())
	}
	return lack
}

// cutChains asks once about each chain that has connections, and not under the barrier's lock, since chosen may read files.
func (m *Manager) cutChains(chosen func(*front, *chain) bool) {
	type path struct {
		front *front
		chain *chain
	}
	cut := map[path]bool{}
	m.barrier.sweep(func(a *arrival) bool {
		cut[path{a.front, a.chain}] = false
		return false
	})
	for p := range cut {
		cut[p] = chosen(p.front, p.chain)
	}
	m.barrier.sweep(func(a *arrival) bool { return cut[path{a.front, a.chain}] })
}

// allVerifiers includes those of filters from ECDS.
func (n *needs) allVerifiers() []*secret.Holder {
	list := slices.Clone(n.verifiers)
	for _, f := range n.feeds {
		if e, ok := f.(interface{ verifiers() []*secret.Holder }); ok {
			list = append(list, e.verifiers()...)
		}
	}
	return list
}

// verifiers returns those of the version in force, and of the versions that connections still hold.
func (e *Extension[T]) verifiers() (list []*secret.Holder) {
	versions := map[*ExtensionVersion[T]]bool{e.serving.Load(): true}
	e.bar.mu.Lock()
	for h := range e.bar.holders {
		versions[h.version] = true
	}
	e.bar.mu.Unlock()
	delete(versions, nil)
	for v := range versions {
		list = append(list, v.fc.needs.allVerifiers()...)
	}
	return list
}
