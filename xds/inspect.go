package xds

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/internal/proto/xdstp"
)

// Standing says how a resource stands between the control plane and the watches.
type Standing uint8

// The standings of a resource.
const (
	Requested Standing = iota // nothing has been heard of it, or no watch has judged it yet
	Accepted
	Rejected // a watch has refused the latest version
	Missing  // the control plane has removed it, or does not have it
	Failed   // the control plane has sent an error in its place
)

// ResourceStatus describes one name that is subscribed to, or that a wildcard covers.
type ResourceStatus struct {
	TypeURL, Name string
	Standing      Standing
	// Version and Wire are of the version that a watch holds. Wire is nil if none does, and must not be changed.
	Version string
	Wire    []byte
	// Error is why it is Rejected or Failed, and ErrorVersion the version that was rejected.
	Error, ErrorVersion string
}

// Resources describes all that the client's watches want or hold of these types, or else of every type, by type and name.
// The bytes may hold credentials.
func (c *Client) Resources(typeURLs ...string) (all []ResourceStatus) {
	c.mu.Lock()
	for _, k := range c.kinds {
		if len(typeURLs) > 0 && !slices.Contains(typeURLs, k.typ.URL) {
			continue
		}
		for _, e := range k.entries {
			if len(e.uses) > 0 && !xdstp.IsGlob(e.name) {
				all = append(all, e.status(k.typ.URL))
			}
		}
	}
	c.mu.Unlock()
	order.Sort(all, func(a, b ResourceStatus) int {
		return cmp.Or(cmp.Compare(a.TypeURL, b.TypeURL), cmp.Compare(a.Name, b.Name))
	})
	return all
}

func (e *entry) status(typeURL string) ResourceStatus {
	s := ResourceStatus{TypeURL: typeURL, Name: e.name}
	if b := e.kept(); b != nil {
		s.Standing, s.Version, s.Wire = Accepted, b.version, b.wire.Bytes()
	}
	refusing := slices.IndexFunc(e.uses, func(u *use) bool { return u.rejected })
	switch {
	case e.err != nil:
		s.Standing, s.Error = Failed, e.err.Error()
	case e.gone:
		s.Standing = Missing
	case refusing >= 0 && e.latest != nil:
		s.Standing, s.Error, s.ErrorVersion = Rejected, e.uses[refusing].notes.reason, e.latest.version
	}
	return s
}

// ReadCache lists the resources in a file of [Options.CacheFile], whichever node wrote it. It does not change the file, which
// may be in use.
func ReadCache(path string) (all []ResourceStatus, err error) {
	_, types, err := readCache(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, t := range types {
		for _, r := range t.resources {
			all = append(all, ResourceStatus{TypeURL: t.url, Name: r.name, Standing: Accepted, Version: r.version, Wire: r.body.wire.Bytes()})
		}
	}
	return all, nil
}
