package warm

import (
	"errors"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/xds"
)

type (
	update   = xds.Update[[]byte]
	resource = xds.Resource[[]byte]
	// A set keeps its resources as the client does.
	packedUpdate   = xds.Update[xds.Packed]
	packedResource = xds.Resource[xds.Packed]
)

// watch is one open subscription to a source.
type watch struct {
	sub     *xds.Subscription // nil until opened, and once closed
	client  *xds.Client
	release func()
	lastErr error // of the stream or file, until the next update
	// onTooLarge, if set before the watch opens, runs on the loop when a response of its type cannot be read for its size.
	onTooLarge func(lack error)
}

// open subscribes. Updates reach onUpdate off the loop; errors reach onError on it, with the name of the resource
// concerned, if there is one, and with final set if waiting longer would not bring the answer.
func (w *watch) open(env *Env, ref source.Ref, md protoreflect.MessageDescriptor, opts xds.WatchOptions[[]byte],
	onUpdate func(update) error, onError func(name string, err error, final bool),
) error {
	return open(w, xds.WatchRaw, env, ref, md, opts, onUpdate, onError)
}

// open is [watch.open] by one of the client's ways to watch.
func open[T any](w *watch, start func(*xds.Client, string, xds.WatchOptions[[]byte], func(xds.Update[T]) error) (*xds.Subscription, error),
	env *Env, ref source.Ref, md protoreflect.MessageDescriptor, opts xds.WatchOptions[[]byte],
	onUpdate func(xds.Update[T]) error, onError func(name string, err error, final bool),
) error {
	client, release, err := env.Sources.Open(ref, typeURL(md))
	if err != nil {
		return err
	}
	onUpdate = rewriting(env, typeURL(md), onUpdate)
	opts.Ordered = true
	opts.OnError = func(err error) {
		env.Loop.Post(func() {
			if w.sub == nil {
				return
			}
			if rejected, ok := errors.AsType[*xds.ResourceError](err); ok && rejected.Name != "" {
				onError(rejected.Name, rejected.Err, true)
				return
			}
			w.lastErr = err
			if errors.Is(err, xds.ErrTooLarge) { // the source's failure is reported too
				if w.onTooLarge != nil {
					w.onTooLarge(config.OverLimit("%v", err))
				}
				return
			}
			onError("", err, !errors.Is(err, xds.ErrStream))
		})
	}
	w.sub, err = start(client, typeURL(md), opts, func(u xds.Update[T]) error {
		env.updating.Add(1)
		defer env.updating.Add(-1)
		return onUpdate(u)
	})
	if err != nil {
		release()
		return err
	}
	w.client, w.release = client, release
	return nil
}

func (w *watch) close() {
	if w.sub != nil {
		w.sub.Cancel()
		w.release()
		w.sub = nil
	}
}

// ErrClosed answers an update that came too late to be applied, so that it is never taken for accepted.
var ErrClosed = errors.New("the server is shutting down")
