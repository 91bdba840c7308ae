package expr

import (
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/stream"
)

// Structured is an entry of filter state that expressions see as a map. They see any other as the bytes of its text.
type Structured interface {
	// Struct returns the entry's fields, which will not be changed.
	Struct() *structpb.Struct
}

// activation is one evaluation.
type activation struct {
	*stream.Info
	program *Program
}

func (*activation) Parent() interpreter.Activation { return nil }

func (a *activation) ResolveName(name string) (any, bool) {
	if variable := variables[name]; variable != nil {
		return variable(a), true
	}
	group := groups[name]
	if group == nil {
		return nil, false
	}
	return lazy(func(field string) ref.Val {
		if get := group[field]; get != nil {
			return get(a)
		}
		return nil
	}), true
}

func (a *activation) message(m proto.Message) ref.Val {
	if !m.ProtoReflect().IsValid() {
		m = m.ProtoReflect().New().Interface()
	}
	return a.program.adapter.NativeToValue(m)
}

var emptyMap = types.NewStringStringMap(types.DefaultTypeAdapter, nil)

// lazyMap is a map whose values are made when they are asked for. It cannot list its keys.
type lazyMap struct {
	traits.Mapper // for the rest of that interface
	find          func(key string) ref.Val
	size          int
}

// lazy returns a map. The function gives nil for a key that is absent.
func lazy(find func(key string) ref.Val) *lazyMap { return &lazyMap{Mapper: emptyMap, find: find} }

func (m *lazyMap) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if !ok {
		return nil, false
	}
	value := m.find(string(name))
	return value, value != nil
}

func (m *lazyMap) Get(key ref.Val) ref.Val {
	if value, ok := m.Find(key); ok {
		return value
	}
	return types.NewErr("no such key: %v", key)
}

func (m *lazyMap) Contains(key ref.Val) ref.Val {
	_, ok := m.Find(key)
	return types.Bool(ok)
}

func (m *lazyMap) Size() ref.Val { return types.Int(m.size) }

func headers(head *match.Head) ref.Val {
	m := lazy(func(name string) ref.Val { return header(head, match.NewName(name)) })
	m.size = len(head.Header)
	return m
}

func header(head *match.Head, name match.Name) ref.Val {
	if value, ok := head.Get(name); ok {
		return types.String(value)
	}
	return nil
}

func filterState(a *activation) ref.Val {
	return lazy(func(key string) ref.Val {
		switch entry := a.FilterState(key).(type) {
		case nil:
			return nil
		case Structured:
			return a.message(entry.Struct())
		default:
			return types.Bytes(entry.String())
		}
	})
}
