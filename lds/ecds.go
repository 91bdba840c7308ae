package lds

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/internal/control/sds"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
)

var extensionMessage = (*corev3.TypedExtensionConfig)(nil).ProtoReflect().Descriptor()

// extensionConfig is one well-formed version of an ECDS resource.
type extensionConfig struct {
	wire    []byte
	serial  uint64    // higher is later
	lack    error     // set in place of wire, if that is too large
	secrets sds.Needs // all that it names, also in what is lacking or skipped
}

func newExtensionFeed(env *warm.Env, secrets *sds.Manager) *warm.Feed[*extensionConfig] {
	serial := new(atomic.Uint64)
	closed := func(lack error) *extensionConfig { return &extensionConfig{serial: serial.Add(1), lack: lack} }
	return warm.NewFeed(env, warm.FeedOptions[*extensionConfig]{
		Kind: "filter", Service: "ECDS", Message: extensionMessage, Forget: true, Closed: closed,
		Decode: func(wire []byte, r config.Report) *extensionConfig {
			if size := r.Fork(); !size.CheckSize(extensionMessage, wire) {
				return closed(size.Err())
			}
			r.Decode(wire, new(corev3.TypedExtensionConfig))
			return &extensionConfig{wire: wire, serial: serial.Add(1), secrets: secrets.Mentioned(wire)}
		},
	})
}

// Extension is a filter whose configuration the control plane keeps current, apart from its listener's.
type Extension[T any] struct {
	name     string
	from     source.Ref
	types    []string // full names
	optional bool     // the listener does not wait for it
	build    func(*FilterContext, *anypb.Any) T
	context  FilterContext // what each version's starts from

	serving  atomic.Pointer[ExtensionVersion[T]] // holds a reference
	fallback *ExtensionVersion[T]                // from default_config, or nil
	bar      extensionBar[T]

	building sync.Mutex // held for a build, so that the listener's versions share it
	mu       sync.Mutex
	latest   *ExtensionVersion[T] // the last that was built; holds a reference
	ended    bool
}

// ExtensionVersion is what was built of one configuration of an [Extension].
type ExtensionVersion[T any] struct {
	// Value must not be used if Closed is set: the configuration has a lack, and the filter's traffic is to be refused.
	Value  T
	Closed bool

	serial   uint64
	fc       *FilterContext
	verdict  *warm.Verdict
	lacks    []string // the parts inside it that are closed, sorted
	refs     atomic.Int64
	unfollow func() // belongs to the loop
}

// WatchExtension subscribes to the configuration of the filter with that name, and keeps the listener warming until it
// arrives, unless the source says otherwise. The report stands at the source.
//
// Build is called as a [Factory] is, for default_config and for each version, with a context of that version's own. A version
// takes effect once all that it waits for has come, and no connection is drained for it. One that is invalid is NACKed, and
// the last good one stays. One that has a lack, or whose build panics or takes over 5 s, is NACKed, and takes effect closed.
// While one that adds a [FilterContext.Guard] has missed its deadline, the filter is closed too. A removal brings back the default.
func WatchExtension[T any](fc *FilterContext, name string, cfg *corev3.ExtensionConfigSource, build func(*FilterContext, *anypb.Any) T) *Extension[T] {
	r := fc.Report
	e := &Extension[T]{
		name: name, optional: cfg.GetApplyDefaultConfigWithoutWarming(), build: build,
		from: managerOf(fc).env.Sources.ResolveFor(name, cfg.GetConfigSource(), r.At("config_source")),
		context: FilterContext{
			Report: r.Fork(), Logger: fc.Logger, Listener: fc.Listener, Inbound: fc.Inbound, Outbound: fc.Outbound, BufferLimit: fc.BufferLimit,
			Validating: fc.Validating, owner: fc.owner, front: fc.front, scope: fc.scope, role: networkFilter,
		},
	}
	for _, url := range cfg.GetTypeUrls() {
		e.types = append(e.types, url[strings.LastIndexByte(url, '/')+1:])
	}
	switch {
	case cfg.GetDefaultConfig() != nil:
		e.fallback = e.newVersion()
		e.fill(e.fallback, cfg.GetDefaultConfig(), e.fallback.fc.Report)
		r.At("default_config").Merge(e.fallback.fc.Report)
		fc.needs.add(e.fallback.fc.needs)
	case e.optional:
		r.Invalid("apply_default_config_without_warming", "needs a default_config")
	}
	fc.needs.feeds = append(fc.needs.feeds, e)
	fc.OnClose(e.end)
	return e
}

// Acquire returns the version in force, or nil if there is none. The caller releases it. It takes no lock.
func (e *Extension[T]) Acquire() *ExtensionVersion[T] {
	for {
		v := cmp.Or(e.bar.standIn.Load(), e.serving.Load(), e.fallback)
		if v == nil || v.acquire() {
			return v
		}
		if v == e.fallback {
			return nil
		}
	}
}

func (v *ExtensionVersion[T]) acquire() bool {
	for n := v.refs.Load(); n > 0; n = v.refs.Load() {
		if v.refs.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// Release ends one use. A version that has been replaced is closed after its last. It does nothing for nil.
func (v *ExtensionVersion[T]) Release() {
	if v == nil || v.refs.Add(-1) > 0 {
		return
	}
	v.fc.close()
	managerOf(v.fc).env.Loop.Post(func() {
		if v.unfollow != nil {
			v.unfollow()
		}
	})
}

// newVersion returns one with a reference.
func (e *Extension[T]) newVersion() *ExtensionVersion[T] {
	v := &ExtensionVersion[T]{fc: new(e.context)}
	v.fc.Report = e.context.Report.Fork()
	v.refs.Store(1)
	return v
}

// fill builds v's value. The report is that of v's context, and stands at the configuration.
func (e *Extension[T]) fill(v *ExtensionVersion[T], typed *anypb.Any, r config.Report) {
	if name := string(config.TypeName(typed)); !slices.Contains(e.types, name) {
		r.Invalid("", "the type %s is not among the type_urls of filter %q", name, e.name)
		return
	}
	whole := v.fc.Report
	defer func() { v.fc.Report = whole }()
	v.fc.Report = r
	v.Value = e.build(v.fc, typed)
	v.lacks = causes(r.Closed())
	slices.Sort(v.fc.guards)
}

// prepare builds a configuration, unless it or a later one has been.
func (e *Extension[T]) prepare(cfg *extensionConfig) (*warm.Verdict, error) {
	e.building.Lock()
	defer e.building.Unlock()
	if v := e.acquireLatest(); v != nil {
		defer v.Release()
		if v.serial >= cfg.serial {
			return v.verdict, nil
		}
	}
	decoded := new(corev3.TypedExtensionConfig)
	if err := proto.Unmarshal(cfg.wire, decoded); err != nil {
		return nil, err
	}
	v := e.newVersion()
	filled := v
	_, err := guard.Timed(func() (struct{}, error) {
		if cfg.lack == nil {
			e.fill(filled, decoded.GetTypedConfig(), filled.fc.Report.At("typed_config"))
		}
		return struct{}{}, nil
	}, func(struct{}) { filled.Release() })
	if errors.Is(err, guard.ErrSlow) { // the call runs on, and keeps its version
		v = e.newVersion()
	}
	logPanic(e.context.Logger, "a filter's factory panicked", err)
	r := v.fc.Report
	r.Fail("", lackIfUnanswered(err))
	r.Fail("", cfg.lack)
	_, v.Closed = r.Contain("the whole filter")
	v.serial = cfg.serial
	v.verdict, err = warm.Judge(r)
	if err != nil {
		v.Release()
		return nil, err
	}
	managerOf(v.fc).env.Ignored.Note("filter", e.name, r.Ignored())
	e.setLatest(v)
	return v.verdict, nil
}

func (e *Extension[T]) acquireLatest() *ExtensionVersion[T] {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.latest != nil {
		e.latest.acquire()
	}
	return e.latest
}

// setLatest takes over a reference to v, which may be nil.
func (e *Extension[T]) setLatest(v *ExtensionVersion[T]) {
	e.mu.Lock()
	if !e.ended {
		e.latest, v = v, e.latest
	}
	e.mu.Unlock()
	v.Release()
}

// publish puts v in force, unless a later one is. With nil, the default is.
func (e *Extension[T]) publish(v *ExtensionVersion[T]) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if old := e.serving.Load(); v == nil || !e.ended && (old == nil || old.serial < v.serial) && v.acquire() {
		e.serving.Swap(v).Release()
	}
}

func (e *Extension[T]) end() {
	e.mu.Lock()
	latest := e.latest
	e.ended, e.latest = true, nil
	e.mu.Unlock()
	latest.Release()
	e.publish(nil)
	e.fallback.Release()
}

func (e *Extension[T]) want(c *warm.Candidate) {
	m := managerOf(&e.context)
	sequel := sync.OnceValue(func() *warm.Sequel {
		s := c.Sequel("the needs of filter", initmgr.Key{Kind: "filter", Name: e.name})
		s.OnOverdue(func() {
			e.bar.overdue = true
			e.review(s)
		})
		return s
	})
	publish := func(v *ExtensionVersion[T]) {
		e.publish(v)
		e.review(sequel())
	}
	follow := m.secrets.Follower(c)
	commit := func() {
		v := e.acquireLatest()
		if v == nil {
			return
		}
		e.bar.newest = v
		sequel().Replace(func(c *warm.Candidate) {
			c.OnEnd(func() { e.retire(v) })
			if v.Closed {
				c.OnEnd(m.env.Follow(func(c *warm.Candidate) { m.mention(c, []needs{v.fc.needs}) }))
			} else {
				m.await(c, v.fc.needs)
			}
		}, func() { publish(v) })
		if v.verdict.Lacks() { // its closed parts cannot wait
			e.publish(v)
		}
		e.review(sequel())
	}
	m.extensions.Want(c, warm.Use[*extensionConfig]{
		Source: e.from, Name: e.name, Optional: e.optional,
		Prepare: func(cfg *extensionConfig) (warm.Prepared, error) {
			verdict, err := e.prepare(cfg)
			return warm.Prepared{Verdict: verdict, Commit: func() {
				commit()
				follow(cfg.secrets)
			}}, err
		},
		Removed: func() {
			follow(nil)
			e.setLatest(nil)
			e.bar.newest = nil
			sequel().Replace(func(*warm.Candidate) {}, func() { publish(nil) })
		},
	})
}

// retire releases a listener version's reference. If v has been replaced, connections that still use it follow its route tables.
func (e *Extension[T]) retire(v *ExtensionVersion[T]) {
	m := managerOf(&e.context)
	if e.serving.Load() != v && v.unfollow == nil && !v.Closed && v.refs.Load() > 1 {
		v.unfollow = m.env.Follow(func(c *warm.Candidate) { m.keepCurrent(c, v.fc.needs) })
	}
	v.Release()
}

func (e *Extension[T]) mention(c *warm.Candidate) {
	m := managerOf(&e.context)
	follow := m.secrets.Follower(c)
	m.extensions.Want(c, warm.Use[*extensionConfig]{Source: e.from, Name: e.name, Apply: func(cfg *extensionConfig) error {
		follow(cfg.secrets)
		return nil
	}})
}
