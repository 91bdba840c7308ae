package warm

import (
	"slices"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/proto/packed"
	"github.com/hearth/hearth/xds"
)

// rewriting returns onUpdate for resources that have been through [Env.Rewrite]. T is bytes, packed or not.
func rewriting[T any](e *Env, typeURL string, onUpdate func(xds.Update[T]) error) func(xds.Update[T]) error {
	if e.Rewrite == nil {
		return onUpdate
	}
	rewrite := func(wire []byte) []byte {
		typed := &anypb.Any{TypeUrl: typeURL, Value: wire}
		e.Rewrite(typed)
		return typed.GetValue()
	}
	return func(u xds.Update[T]) error {
		changed, err := guard.Call(func() ([]xds.Resource[T], error) {
			changed := slices.Clone(u.Changed)
			for i := range changed {
				switch value := any(&changed[i].Value).(type) {
				case *[]byte:
					*value = rewrite(*value)
				case *xds.Packed:
					*value = xds.Packed(packed.Of(rewrite(value.Bytes())))
				}
			}
			return changed, nil
		})
		if err != nil {
			return err
		}
		u.Changed = changed
		return onUpdate(u)
	}
}
