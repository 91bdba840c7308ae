package warm

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"
)

// Member is one resource of a collection. It does not change.
type Member[M any] struct {
	Name, Version string
	Value         M
	Wire          []byte
	Updated       time.Time
	// Lack, if set, says that the member is closed. Its Value and Wire then have only [CollectionOptions.Matching], and are zero
	// if even that is too large.
	Lack error
}

// Members is the value of a collection: the last version of each member that could be decoded. It does not change.
type Members[M any] struct {
	// Pages has the members by name. The next value shares the pages that its update did not touch.
	Pages []*Page[M]
	// Serial is higher in each later value of the feed, and never 0.
	Serial uint64
	// Lack, if set, says that the source has sent more than can be read, so that the whole collection is closed.
	Lack error
}

// Page is members whose names follow each other. It is never empty, and does not change.
type Page[M any] struct {
	List  []*Member[M]
	first string // the name of List[0]
}

// A change costs a step for each page, and for each member of its own page. These sizes keep both small up to a million members.
const (
	maxPage = 512
	minPage = maxPage / 4 // only the last page may be smaller
)

// All yields the members by name.
func (m *Members[M]) All() iter.Seq[*Member[M]] {
	return func(yield func(*Member[M]) bool) {
		for _, p := range m.Pages {
			for _, member := range p.List {
				if !yield(member) {
					return
				}
			}
		}
	}
}

func searchMembers[M any](list []*Member[M], name string) (int, bool) {
	return slices.BinarySearchFunc(list, name, func(m *Member[M], name string) int { return cmp.Compare(m.Name, name) })
}

// pageOf returns the index of the page where a name belongs, which is 0 if there are none.
func (m *Members[M]) pageOf(name string) int {
	i, found := slices.BinarySearchFunc(m.Pages, name, func(p *Page[M], name string) int { return cmp.Compare(p.first, name) })
	if found {
		return i
	}
	return max(0, i-1)
}

// find returns nil if there is no such member.
func (m *Members[M]) find(name string) *Member[M] {
	if len(m.Pages) > 0 {
		list := m.Pages[m.pageOf(name)].List
		if i, found := searchMembers(list, name); found {
			return list[i]
		}
	}
	return nil
}

func (m *Members[M]) has(name string) bool { return m.find(name) != nil }

func (m *Members[M]) size(name string) int {
	if member := m.find(name); member != nil {
		return len(member.Wire)
	}
	return 0
}

// with returns the pages after some changes, in which nil is a removal.
func (m *Members[M]) with(changes map[string]*Member[M]) []*Page[M] {
	names := make([][]string, max(1, len(m.Pages))) // by page
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		i := m.pageOf(name)
		names[i] = append(names[i], name)
	}
	if len(m.Pages) == 0 {
		return appendPages(nil, appendChanged(nil, nil, names[0], changes))
	}
	pages := make([]*Page[M], 0, len(m.Pages)+1)
	var loose []*Member[M] // those that have yet to be put on pages
	for i, p := range m.Pages {
		if names[i] == nil && len(loose) == 0 {
			pages = append(pages, p)
			continue
		}
		loose = appendChanged(loose, p.List, names[i], changes)
		if len(loose) >= minPage {
			pages, loose = appendPages(pages, loose), loose[:0]
		}
	}
	return appendPages(pages, loose)
}

// appendChanged appends the members, after the changes that have these names. Both are sorted.
func appendChanged[M any](list, members []*Member[M], names []string, changes map[string]*Member[M]) []*Member[M] {
	list = slices.Grow(list, len(members)+len(names))
	for _, name := range names {
		i, found := searchMembers(members, name)
		list, members = append(list, members[:i]...), members[i:]
		if found {
			members = members[1:]
		}
		if changes[name] != nil {
			list = append(list, changes[name])
		}
	}
	return append(list, members...)
}

// appendPages copies the members onto as few pages as will hold them, evenly.
func appendPages[M any](pages []*Page[M], members []*Member[M]) []*Page[M] {
	for left := (len(members) + maxPage - 1) / maxPage; left > 0; left-- {
		n := len(members) / left
		pages, members = append(pages, &Page[M]{slices.Clone(members[:n]), members[0].Name}), members[n:]
	}
	return pages
}
