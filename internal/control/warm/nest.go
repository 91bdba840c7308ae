package warm

import (
	"strconv"

	initmgr "github.com/hearth/hearth/init"
)

// nest warms the values of one usage that need further resources, as a [Pair] warms the versions of a name.
type nest[T any] struct {
	usage           *Usage[T]
	key             initmgr.Key // of the warming value's entry
	active, warming *Candidate  // each may be nil; they are the same if a value took effect before it was warm
	next            Prepared    // the warming value, until it is committed
}

// take commits a prepared value once all that it needs has come.
func (u *Usage[T]) take(value Prepared) {
	if u.nest == nil && value.Needs == nil {
		u.commit(value)
		return
	}
	if u.nest == nil {
		u.nest = &nest[T]{usage: u}
	}
	n, env := u.nest, u.c.env
	c := &Candidate{env: env, owner: n}
	if value.Needs != nil {
		value.Needs(c)
	}
	if n.warming == nil {
		n.key = env.freeKey(u.feed.opts.Kind, u.use.Name)
	}
	env.add(n.key, env.init.Phase(), c)
	n.dropWarming()
	n.warming, n.next = c, value
	if u.filled && value.Verdict.nack() != nil { // its closed parts cannot wait
		n.commit()
	}
}

// freeKey returns a key that no pending entry has. Two users may each be warming the same resource.
func (e *Env) freeKey(kind, name string) initmgr.Key {
	key := initmgr.Key{Kind: kind, Name: name}
	for n := 2; e.candidates[key] != nil; n++ {
		key.Kind = kind + " " + strconv.Itoa(n) + " of"
	}
	return key
}

func (n *nest[T]) commit() {
	if n.active == n.warming {
		return
	}
	n.usage.commit(n.next)
	if n.active != nil {
		n.active.close()
	}
	n.active, n.next = n.warming, Prepared{}
}

func (n *nest[T]) dropWarming() {
	if n.warming != nil && n.warming != n.active {
		n.warming.close()
		n.next.discard()
	}
	n.warming, n.next = nil, Prepared{}
}

// waiting says whether a value is warming. The nest may be nil.
func (n *nest[T]) waiting() bool { return n != nil && n.warming != nil }

func (n *nest[T]) serving() bool { return n.usage.filled && n.active != n.warming }

func (n *nest[T]) overdue() {}

func (n *nest[T]) promote() {
	n.commit()
	n.warming = nil
}

func (n *nest[T]) close() {
	if n.warming != nil {
		n.usage.c.env.remove(n.key)
	}
	n.dropWarming()
	if n.active != nil {
		n.active.close()
	}
}
