package config

// Closed is a part of a resource that takes no traffic, because it holds a lack.
type Closed struct {
	Part  string  // such as `route "admin"`
	Path  string  // of the part
	Cause Finding // the first of its lacks
}

// lacks tracks which lacks of a resource are contained. Unlike the list of findings it has no limit, since a lack that
// is forgotten would leave a door open.
type lacks struct {
	list   []lack
	below  map[string][]int // indexes into list, by each path that leads to the lack, its own included
	open   int              // how many are not contained
	closed []Closed
}

type lack struct {
	Finding
	contained bool
}

func (all *findings) someLacks() *lacks {
	if all.lacks == nil {
		all.lacks = &lacks{below: map[string][]int{}}
	}
	return all.lacks
}

func (all *findings) lack(f Finding) {
	l := all.someLacks()
	index := len(l.list)
	l.list = append(l.list, lack{Finding: f})
	l.open++
	l.below[""] = append(l.below[""], index)
	for end := 1; end <= len(f.Path); end++ {
		if end == len(f.Path) || f.Path[end] == '.' || f.Path[end] == '[' {
			l.below[f.Path[:end]] = append(l.below[f.Path[:end]], index)
		}
	}
}

func (r Report) mergeLacks(other *lacks) {
	if other == nil {
		return
	}
	for _, l := range other.list {
		if !l.contained {
			r.all.lack(Finding{r.At(l.Path).path, l.Err})
		}
	}
	own := r.all.someLacks()
	for _, c := range other.closed {
		c.Path, c.Cause.Path = r.At(c.Path).path, r.At(c.Cause.Path).path
		own.closed = append(own.closed, c)
	}
}

// Contain closes the part of the resource at which r stands, if it holds a lack that no smaller part has contained. If
// so it returns true, and the caller must see to it that the part still matches its traffic and serves none of it.
//
// Call it when the part has been checked and built, after the parts inside it. The name is for the operator.
func (r Report) Contain(part string) (closed Closed, ok bool) {
	l := r.all.lacks
	if l == nil {
		return Closed{}, false
	}
	for _, i := range l.below[r.path] {
		found := &l.list[i]
		if found.contained {
			continue
		}
		found.contained = true
		l.open--
		if !ok {
			closed, ok = Closed{Part: part, Path: r.path, Cause: found.Finding}, true
		}
	}
	delete(l.below, r.path)
	if ok {
		l.closed = append(l.closed, closed)
	}
	return closed, ok
}

// Closed lists the parts of the whole resource that [Report.Contain] has closed.
func (r Report) Closed() []Closed {
	if r.all.lacks == nil {
		return nil
	}
	return r.all.lacks.closed
}

// Usable reports whether the resource may take effect: it is valid, and each of its lacks is contained.
func (r Report) Usable() bool { return r.Valid() && (r.all.lacks == nil || r.all.lacks.open == 0) }
