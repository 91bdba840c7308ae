package stream

import (
	"fmt"
	"sync"

	"google.golang.org/protobuf/types/known/structpb"
)

// notes are the maps that an [Info] has made for its metadata and filter state. To make them anew for each request would be a
// third of what a mesh's filters cost. Maps that somebody else has put into the Info are not among them.
type notes struct {
	metadata   map[string]*structpb.Struct
	state      map[string]fmt.Stringer
	namespaces []*structpb.Struct
	used       int // of namespaces
}

// maxReused is the most keys of a map that serves again. A large map is slow to clear and to range over, however few it has.
const maxReused = 8

var spareNotes = sync.Pool{New: func() any { return new(notes) }}

func (i *Info) own() *notes {
	if i.notes == nil {
		i.notes = spareNotes.Get().(*notes)
	}
	return i.notes
}

// made returns the map that m points to, and first makes it if there is none.
func made[V any](m *map[string]V) map[string]V {
	if *m == nil {
		*m = map[string]V{}
	}
	return *m
}

// emptied returns m without its keys, or nil if it is not to serve again.
func emptied[V any](m map[string]V) map[string]V {
	if len(m) > maxReused {
		return nil
	}
	clear(m)
	return m
}

func (n *notes) namespace() *structpb.Struct {
	if n.used == len(n.namespaces) {
		n.namespaces = append(n.namespaces, new(structpb.Struct))
	}
	s := n.namespaces[n.used]
	n.used++
	made(&s.Fields)
	return s
}

// SetMetadata sets one key of the dynamic metadata.
func (i *Info) SetMetadata(namespace, key string, value *structpb.Value) {
	if i.Metadata == nil {
		i.Metadata = made(&i.own().metadata)
	}
	s := i.Metadata[namespace]
	if s.GetFields() == nil {
		s = i.own().namespace()
		i.Metadata[namespace] = s
	}
	s.Fields[key] = value
}

// SetFilterState sets an entry of the filter state.
func (i *Info) SetFilterState(key string, entry fmt.Stringer) {
	if i.State == nil {
		i.State = made(&i.own().state)
	}
	i.State[key] = entry
}

// Release gives the maps of the metadata and the filter state to later requests. It is for whoever runs the hooks, once nothing
// refers to those maps, and never for a filter.
func Release(i *Info) {
	n := i.notes
	if n == nil {
		return
	}
	i.Metadata, i.State, i.notes = nil, nil, nil
	for _, s := range n.namespaces[:n.used] {
		s.Fields = emptied(s.Fields)
	}
	n.metadata, n.state, n.used = emptied(n.metadata), emptied(n.state), 0
	spareNotes.Put(n)
}
