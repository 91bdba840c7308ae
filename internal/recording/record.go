package recording

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/credential"
	"github.com/hearth/hearth/internal/proto/redact"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/xds"
)

// Recording is what a control plane has sent, without credentials.
type Recording struct {
	Resources []*anypb.Any // by type and name
	Notes     []string     // on each resource that is redacted or absent
}

// key names a resource. An empty name stands for the answer to a wildcard.
type key struct {
	typ  *xdstype.Type
	name string
}

func (k key) String() string { return fmt.Sprintf("%s %q", k.typ.Service, k.name) }

func compareKeys(a, b key) int {
	return cmp.Or(cmp.Compare(a.typ.Service, b.typ.Service), cmp.Compare(a.name, b.name))
}

type received struct {
	resource *anypb.Any // nil if the control plane says that there is none
	needs    []Reference
}

type recorder struct {
	changed chan struct{}
	mu      sync.Mutex
	held    map[key]received
}

// Record asks for all resources of the wildcard types, for those in needs, and for what any of these need in turn. It accepts
// whatever comes, and never asks for a secret. It returns when all have come, or else when ctx ends, which is an error only
// if a wildcard is unanswered. The watches last until the client is closed.
func Record(ctx context.Context, client *xds.Client, wildcards []*xdstype.Type, needs []Reference) (*Recording, error) {
	r := &recorder{changed: make(chan struct{}, 1), held: map[key]received{}}
	watches := map[*xdstype.Type]*xds.Subscription{}
	for _, t := range recorded() {
		var err error
		watches[t], err = xds.WatchRaw(client, t.URL, xds.WatchOptions[[]byte]{Wildcard: slices.Contains(wildcards, t)}, r.taker(t))
		if err != nil {
			return nil, err
		}
	}
	for {
		held := r.snapshot()
		unanswered := slices.IndexFunc(wildcards, func(t *xdstype.Type) bool {
			_, answered := held[key{t, ""}]
			return !answered
		})
		awaited, absent := lacking(held, needs)
		switch {
		case unanswered >= 0 && ctx.Err() != nil:
			return nil, errors.Join(fmt.Errorf("the control plane has not answered %s", wildcards[unanswered].Service), client.Status().LastError)
		case unanswered < 0 && len(awaited) == 0, ctx.Err() != nil:
			return newRecording(held, absent), nil
		}
		for t, names := range awaited {
			watches[t].Subscribe(names...)
		}
		select {
		case <-r.changed:
		case <-ctx.Done():
		}
	}
}

func (r *recorder) taker(t *xdstype.Type) func(xds.Update[[]byte]) error {
	return func(u xds.Update[[]byte]) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.held[key{t, ""}] = received{}
		for _, changed := range u.Changed {
			resource := &anypb.Any{TypeUrl: t.URL, Value: changed.Value}
			r.held[key{t, changed.Name}] = received{resource, References(resource)}
		}
		for _, name := range u.Removed {
			r.held[key{t, name}] = received{}
		}
		select {
		case r.changed <- struct{}{}:
		default:
		}
		return nil
	}
}

func (r *recorder) snapshot() map[key]received {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.held)
}

// lacking says why each resource that is needed and not held is absent, and lists the names that may still come.
func lacking(held map[key]received, needs []Reference) (awaited map[*xdstype.Type][]string, absent map[key]string) {
	needs = slices.Clone(needs)
	for _, r := range held {
		needs = append(needs, r.needs...)
	}
	awaited, absent = map[*xdstype.Type][]string{}, map[key]string{}
	types := recorded()
	for _, need := range needs {
		k := key{need.Type, need.Name}
		switch r, answered := held[k]; {
		case r.resource != nil:
		case !slices.Contains(types, need.Type):
			absent[k] = "this type is not recorded"
		case !need.ADS:
			absent[k] = "its source is not ADS"
		case answered || need.Name == "":
			absent[k] = "the control plane does not have it"
		default:
			absent[k], awaited[k.typ] = "it has not come in time", append(awaited[k.typ], k.name)
		}
	}
	return awaited, absent
}

func newRecording(held map[key]received, absent map[key]string) *Recording {
	r := new(Recording)
	for _, k := range slices.SortedFunc(maps.Keys(held), compareKeys) {
		resource := held[k].resource
		if resource == nil {
			continue
		}
		if where := credential.Find(resource.GetTypeUrl(), resource.GetValue()); where != "" {
			redact.Message(resource)
			if resource.GetTypeUrl() != k.typ.URL {
				absent[k] = "it cannot be read, so it cannot be redacted"
				continue
			}
			r.Notes = append(r.Notes, fmt.Sprintf("%s is redacted, because of %s", k, where))
		}
		if Walk(resource, dropUnknown) {
			r.Notes = append(r.Notes, fmt.Sprintf("%s is saved without the fields that this build does not know", k))
		}
		r.Resources = append(r.Resources, resource)
	}
	for _, k := range slices.SortedFunc(maps.Keys(absent), compareKeys) {
		r.Notes = append(r.Notes, fmt.Sprintf("%s is absent: %s", k, absent[k]))
	}
	return r
}

// dropUnknown removes the fields of a later API, since any of them may be a credential.
func dropUnknown(_ protoreflect.Name, m proto.Message) (changed bool) {
	if len(m.ProtoReflect().GetUnknown()) == 0 {
		return false
	}
	m.ProtoReflect().SetUnknown(nil)
	return true
}
