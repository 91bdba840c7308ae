package protoyaml

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// decoder fills messages from nodes. It goes on after a fault, so that one run lists them all.
type decoder struct {
	file         string
	allowUnknown bool

	trail   []step // the path to the value in hand
	decoded int    // bytes, towards MaxDecoded
	stopped bool   // a limit was passed
	faults  Errors
	unknown Errors
}

// step is a field's name, a map's key or a list's index.
type step struct {
	name  string
	index int // fieldStep or keyStep, unless it is an index
}

const (
	fieldStep = -1
	keyStep   = -2
)

func (d *decoder) push(name string, index int) { d.trail = append(d.trail, step{name, index}) }
func (d *decoder) pop()                        { d.trail = d.trail[:len(d.trail)-1] }

func (d *decoder) errorAt(n node, err error) Error {
	var path strings.Builder
	for i, s := range d.trail {
		switch {
		case s.index >= 0:
			path.WriteString("[" + strconv.Itoa(s.index) + "]")
		case s.index == keyStep:
			path.WriteString("[" + bare(s.name) + "]")
		case i > 0:
			path.WriteString("." + bare(s.name))
		default:
			path.WriteString(bare(s.name))
		}
	}
	return Error{File: d.file, Line: int(n.line), Path: path.String(), Err: err}
}

func (d *decoder) fail(n node, err error) {
	switch {
	case d.stopped || err == nil:
	case len(d.faults) == maxErrors:
		d.faults, d.stopped = append(d.faults, Error{File: d.file, Err: errors.New("too many errors to go on")}), true
	default:
		d.faults, d.stopped = append(d.faults, d.errorAt(n, err)), errors.Is(err, ErrLimit)
	}
}

func (d *decoder) err() error {
	if len(d.faults) == 0 {
		return nil
	}
	return d.faults
}

// spend counts memory, which the size of the text does not bound: "{}" can stand for a message of 60 fields.
func (d *decoder) spend(n node, bytes int) {
	d.decoded += bytes
	if d.decoded > MaxDecoded {
		d.fail(n, errDecoded)
	}
}

func messageBytes(md protoreflect.MessageDescriptor) int { return 64 + 12*md.Fields().Len() }

func (d *decoder) message(n node, m protoreflect.Message) {
	md := m.Descriptor()
	d.spend(n, messageBytes(md))
	if len(d.trail) > 2*MaxDepth { // parsers have checked this, but a Struct has no parser
		d.fail(n, errDepth)
	}
	if read := d.wellKnown(md.FullName()); read != nil {
		read(n, m)
	} else {
		d.fields(n, m)
	}
}

// fields reads a message that is written as a map of its fields.
func (d *decoder) fields(n node, m protoreflect.Message) {
	md := m.Descriptor()
	if n.kind != mapping {
		// The value is not shown: it may be a key or password that lacks its inline_string.
		d.fail(n, fmt.Errorf("want a map with the fields of %s, got %s", md.FullName(), n.kind))
		return
	}
	type use struct {
		field protoreflect.FieldNumber
		key   node
	}
	seen := make([]use, 0, 8)
	for key, value := range n.pairs {
		if d.stopped {
			return
		}
		fd := md.Fields().ByName(protoreflect.Name(key.text))
		if fd == nil {
			fd = md.Fields().ByJSONName(key.text)
		}
		if fd == nil {
			d.unknownField(key, md)
			continue
		}
		d.push(string(fd.Name()), fieldStep)
		if i := slices.IndexFunc(seen, func(u use) bool { return u.field == fd.Number() }); i < 0 {
			seen = append(seen, use{fd.Number(), key})
			d.field(key, value, m, fd)
		} else {
			d.duplicate(key, seen[i].key)
		}
		d.pop()
	}
}

func (d *decoder) duplicate(key, first node) {
	if key.merged {
		return
	}
	text := "duplicate key: already set"
	if first.text != key.text {
		text += " as " + bare(first.text)
	}
	if first.line > 0 {
		text += " on line " + strconv.Itoa(int(first.line))
	}
	d.fail(key, errors.New(text))
}

func (d *decoder) unknownField(key node, md protoreflect.MessageDescriptor) {
	if d.allowUnknown && len(d.unknown) == maxErrors {
		return
	}
	names := make([]string, md.Fields().Len())
	for i := range names {
		names[i] = string(md.Fields().Get(i).Name())
	}
	text := string(md.FullName())
	if mend := removedField(md, key.text); mend != "" {
		text += "; " + mend
	} else if name, likely := nearest(key.text, names); likely {
		text += "; did you mean " + name + "?"
	} else if name != "" {
		text += "; the nearest is " + name
	}
	d.push(key.text, fieldStep)
	d.unknownAt(key, fmt.Errorf("%w of %s", ErrUnknownField, text))
	d.pop()
}

func (d *decoder) unknownAt(key node, err error) {
	switch {
	case !d.allowUnknown:
		d.fail(key, err)
	case len(d.unknown) < maxErrors:
		d.unknown = append(d.unknown, d.errorAt(key, err))
	}
}

func (d *decoder) field(key, n node, m protoreflect.Message, fd protoreflect.FieldDescriptor) {
	if n.kind == null && (fd.IsList() || !takesNull(fd)) {
		return
	}
	if oneof := fd.ContainingOneof(); oneof != nil {
		if other := m.WhichOneof(oneof); other != nil {
			d.fail(key, fmt.Errorf("cannot be set together with %s", other.Name()))
			return
		}
	}
	switch {
	case fd.IsMap():
		d.entries(n, m.Mutable(fd).Map(), fd)
	case fd.IsList():
		d.elements(n, m.Mutable(fd).List(), fd)
	default:
		if v, ok := d.single(n, fd, func() protoreflect.Value { return m.NewField(fd) }); ok {
			m.Set(fd, v)
		}
	}
}

// takesNull says whether null is a value of the field, rather than its absence.
func takesNull(fd protoreflect.FieldDescriptor) bool {
	if md := fd.Message(); md != nil {
		return md.FullName() == "google.protobuf.Value"
	}
	return fd.Enum() != nil && fd.Enum().FullName() == "google.protobuf.NullValue"
}

// single reads a message or scalar. A faulty message is kept, so that later elements keep their indexes.
func (d *decoder) single(n node, fd protoreflect.FieldDescriptor, newMessage func() protoreflect.Value) (protoreflect.Value, bool) {
	if fd.Message() != nil {
		v := newMessage()
		d.message(n, v.Message())
		return v, true
	}
	v, err := scalar(n, fd)
	d.fail(n, err)
	return v, err == nil
}

func (d *decoder) elements(n node, to protoreflect.List, fd protoreflect.FieldDescriptor) {
	items := n.items
	if n.kind != list {
		items = []node{n}
	}
	for i := 0; i < len(items) && !d.stopped; i++ {
		d.push("", i)
		if v, ok := d.single(items[i], fd, to.NewElement); ok {
			to.Append(v)
		}
		d.pop()
	}
}

func (d *decoder) entries(n node, to protoreflect.Map, fd protoreflect.FieldDescriptor) {
	if n.kind != mapping {
		d.fail(n, fmt.Errorf("want a map, got %s", n.kind))
		return
	}
	seen := map[string]int{} // where each key is in n.items
	for i := 0; i < len(n.items) && !d.stopped; i += 2 {
		key, value := n.items[i], n.items[i+1]
		d.spend(key, 128)
		d.push(key.text, keyStep)
		if k, err := scalar(key, fd.MapKey()); err != nil {
			d.fail(key, err)
		} else if first, repeated := seen[k.String()]; repeated {
			d.duplicate(key, n.items[first])
		} else {
			seen[k.String()] = i
			if v, ok := d.single(value, fd.MapValue(), to.NewValue); ok {
				to.Set(k.MapKey(), v)
			}
		}
		d.pop()
	}
}
