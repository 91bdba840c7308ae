package config

import (
	"maps"
	"strings"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// verdict is what becomes of a field. A greater one outranks a lesser.
type verdict uint8

const (
	rejected verdict = iota
	ignored
	offOnly
	works
)

// table is the join of several [Fields]. It never changes, apart from what it remembers.
type table struct {
	parts     map[*Fields]bool
	verdicts  map[protoreflect.FullName]map[protoreflect.Name]verdict
	skippable map[protoreflect.FullName]skippable

	plans sync.Map // protoreflect.MessageDescriptor to *plan
	wider sync.Map // *Fields to *table
}

// skippable is an extension with its finding, which is made once.
type skippable struct {
	Skippable
	finding error
}

var coreTable = sync.OnceValue(func() *table { return new(table).with(Core) })

// with returns the join of t and f.
func (t *table) with(f *Fields) *table {
	if f == nil || t.parts[f] {
		return t
	}
	if known, ok := t.wider.Load(f); ok {
		return known.(*table)
	}
	joined := &table{
		parts:     map[*Fields]bool{},
		verdicts:  map[protoreflect.FullName]map[protoreflect.Name]verdict{},
		skippable: map[protoreflect.FullName]skippable{},
	}
	maps.Copy(joined.parts, t.parts)
	maps.Copy(joined.verdicts, t.verdicts)
	maps.Copy(joined.skippable, t.skippable)
	for part := range f.All() {
		if !joined.parts[part] {
			joined.add(part)
		}
	}
	kept, _ := t.wider.LoadOrStore(f, joined)
	return kept.(*table)
}

func (t *table) add(f *Fields) {
	t.parts[f] = true
	for _, r := range f.Rules {
		fields := map[protoreflect.Name]verdict{}
		maps.Copy(fields, t.verdicts[r.Message]) // which a narrower table shares
		for v, list := range map[verdict]string{works: r.Works, ignored: r.Ignored, offOnly: r.OffOnly} {
			for name := range strings.FieldsSeq(list) {
				fields[protoreflect.Name(name)] = max(fields[protoreflect.Name(name)], v)
			}
		}
		for name := range r.Partly {
			fields[protoreflect.Name(name)] = works
		}
		t.verdicts[r.Message] = fields
	}
	for _, e := range f.Skippable {
		t.skippable[e.Message] = skippable{e, note(string(e.Message) + " is skipped: " + e.Why)}
	}
}
