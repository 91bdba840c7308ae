package warm

import (
	"errors"
	"fmt"
	"time"

	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/xds"
)

// ErrTaken matches the refusal to change a name that has another owner.
var ErrTaken = errors.New("the name is taken")

// errOwn refuses what a control plane sends under a name of the program's. It is offered again, as the program may let go.
var errOwn = Transient(fmt.Errorf("%w by the program that embeds Hearth", ErrTaken))

// Put adds or replaces a resource on behalf of the program, in the way that an update would. It returns the error that a
// control plane would get as a NACK. By then, a version that waits for nothing is active.
//
// Call Put and Delete off the loop, one at a time.
func (s *Set[V]) Put(name string, wire []byte) error {
	changes := make([]change[V], 1)
	c := &changes[0]
	err := ErrClosed
	s.env.Loop.Do(func() {
		err = s.checkOwn(name)
		s.snapshot(packedUpdate{Changed: []packedResource{{Name: name, Value: xds.Packed(packed.Of(wire))}}}, changes)
	})
	if err != nil {
		return err
	}
	s.build(c)

	var p *Pair[V]
	err = ErrClosed
	ran := s.env.Loop.Do(func() {
		err = s.checkOwn(name) // the control plane may have sent it meanwhile
		if err != nil {
			s.discard(c.value)
			return
		}
		p = s.pair(name)
		p.Own = true
		p.apply(c, time.Now())
	})
	if !ran {
		s.discard(c.value)
	}
	if err != nil {
		return err
	}
	// Activation comes when the batch ends, and can fail too.
	err = ErrClosed
	s.env.Loop.Do(func() {
		err = nil
		if p.Rejected != nil {
			err = p.Rejected.Err
		}
	})
	return err
}

// Delete removes a resource that came from [Set.Put]. A name that the set does not hold is no error.
func (s *Set[V]) Delete(name string) error {
	err := ErrClosed
	s.env.Loop.Do(func() {
		err = s.checkOwn(name)
		if p := s.pairs[name]; p != nil && err == nil {
			p.remove()
			p.retire()
		}
	})
	return err
}

func (s *Set[V]) isOwn(name string) bool {
	p := s.pairs[name]
	return p != nil && p.Own
}

// checkOwn returns an error unless the name is the program's, or free.
func (s *Set[V]) checkOwn(name string) error {
	switch p := s.pairs[name]; {
	case s.closed:
		return ErrClosed
	case p == nil || p.Own:
		return nil
	case p.Static:
		return fmt.Errorf("%w by the bootstrap", ErrTaken)
	default:
		return fmt.Errorf("%w by the control plane", ErrTaken)
	}
}
