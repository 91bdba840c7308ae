package config

import (
	"strings"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// plan joins a message's descriptor to its rule, so that judging a field takes no look-up by name and no formatting.
type plan struct {
	md    protoreflect.MessageDescriptor
	low   [64]*fieldPlan
	high  map[protowire.Number]*fieldPlan
	lists int // how many fields are repeated
}

type fieldPlan struct {
	fd       protoreflect.FieldDescriptor
	message  protoreflect.MessageDescriptor // of its value, or nil
	name     string
	verdict  verdict
	list     int  // its index among the repeated fields, or -1
	implicit bool // zero means the same as absent
	descend  bool // it works, and holds a message with fields to judge
	isMap    bool
	ignored  error
	rejected error
	inner    atomic.Pointer[plan] // set on first use, since types can be recursive
}

func (t *table) plan(md protoreflect.MessageDescriptor) *plan {
	if p, ok := t.plans.Load(md); ok {
		return p.(*plan)
	}
	p := newPlan(md, t.verdicts[md.FullName()])
	t.plans.Store(md, p)
	return p
}

func newPlan(md protoreflect.MessageDescriptor, table map[protoreflect.Name]verdict) *plan {
	p := &plan{md: md, high: map[protowire.Number]*fieldPlan{}}
	for i := range md.Fields().Len() {
		fd := md.Fields().Get(i)
		f := &fieldPlan{fd: fd, message: fd.Message(), name: string(fd.Name()), verdict: table[fd.Name()], list: -1, isMap: fd.IsMap(),
			ignored: note(fd.FullName()), rejected: unsupported(fd.FullName())}
		if fd.Cardinality() == protoreflect.Repeated {
			f.list = p.lists
			p.lists++
		} else {
			f.implicit = !fd.HasPresence()
		}
		f.descend = f.verdict == works && judged(fd) != nil
		if int(fd.Number()) < len(p.low) {
			p.low[fd.Number()] = f
		} else {
			p.high[fd.Number()] = f
		}
	}
	return p
}

// judged returns the message in a field, or in its map's values, if that message has fields to judge. Protobuf's own
// types are plain values.
func judged(fd protoreflect.FieldDescriptor) protoreflect.MessageDescriptor {
	if fd.IsMap() {
		fd = fd.MapValue()
	}
	if md := fd.Message(); md != nil && !strings.HasPrefix(string(md.FullName()), "google.protobuf.") {
		return md
	}
	return nil
}

func (p *plan) field(number protowire.Number) *fieldPlan {
	if int(number) < len(p.low) {
		return p.low[number]
	}
	return p.high[number]
}

func (f *fieldPlan) plan(t *table) *plan {
	p := f.inner.Load()
	if p == nil {
		p = t.plan(judged(f.fd))
		f.inner.Store(p)
	}
	return p
}
