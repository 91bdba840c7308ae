package lds

import (
	"cmp"
	"math"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/base/share"
)

// Envoy's runtime keys.
const (
	globalLimitKey      = "overload.global_downstream_max_connections"
	listenerLimitPrefix = "envoy.resource_limits.listener."
	listenerLimitSuffix = ".connection_limit"
)

// maxReserved is the most descriptors that clients must leave to the admin port, control planes, health checks and files.
const maxReserved = 1024

// limits counts the clients of a server.
type limits struct {
	runtime    *config.Runtime
	max        uint64 // 0 leaves it to the runtime
	open       atomic.Int64
	byListener share.Registry[string, *atomic.Int64]
	// places has an element for each client. While it is full, new ones wait in the system's queue. It is nil for no limit.
	places chan struct{}
}

// clientPlaces returns how many clients the process can serve, if each needs a second descriptor for its upstream connection.
func clientPlaces() chan struct{} {
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) != nil {
		return nil
	}
	all := int(min(files.Cur, math.MaxInt32))
	return make(chan struct{}, max(1, (all-min(all/4, maxReserved))/2))
}

// listenerLimit counts the clients of all the versions of one listener.
type listenerLimit struct {
	runtime       *config.Runtime
	key           string
	open          *atomic.Int64
	ignoresGlobal bool
}

// acquireCount returns the number of a listener's clients, which all its versions share.
func (ls *limits) acquireCount(name string) (open *atomic.Int64, release func()) {
	return ls.byListener.Acquire(name, func() (*atomic.Int64, func()) { return new(atomic.Int64), nil })
}

func (ls *limits) forListener(name string, ignoresGlobal bool) (limit listenerLimit, release func()) {
	open, release := ls.acquireCount(name)
	return listenerLimit{ls.runtime, listenerLimitPrefix + name + listenerLimitSuffix, open, ignoresGlobal}, release
}

// admit counts a client that f has accepted, unless a limit forbids it. After true, call dismiss.
func (ls *limits) admit(f *front) bool {
	most := cmp.Or(ls.max, ls.runtime.Uint(globalLimitKey, math.MaxUint64))
	if f.limit.ignoresGlobal {
		most = math.MaxUint64
	}
	if !take(&ls.open, most) {
		f.stats.globalOverflows.Add(1)
		return false
	}
	if !f.admit() {
		ls.open.Add(-1)
		return false
	}
	return true
}

func (ls *limits) dismiss(f *front) {
	f.limit.open.Add(-1)
	ls.open.Add(-1)
}

// admit counts a client against the listener's own limit, unless that is reached.
func (f *front) admit() bool {
	ok := take(f.limit.open, f.limit.runtime.Uint(f.limit.key, math.MaxUint64))
	if !ok {
		f.stats.overflows.Add(1)
	}
	return ok
}

func take(open *atomic.Int64, most uint64) bool {
	for {
		n := open.Load()
		if uint64(n) >= most {
			return false
		}
		if open.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// takePlace waits until there are descriptors for another client. It reports false if closed comes first.
func (ls *limits) takePlace(closed <-chan struct{}, warn func(error)) bool {
	if ls.places == nil {
		return true
	}
	select {
	case ls.places <- struct{}{}:
		return true
	default:
		warn(errNoPlace)
	}
	select {
	case ls.places <- struct{}{}:
		return true
	case <-closed:
		return false
	}
}

func (ls *limits) freePlace() {
	if ls.places != nil {
		<-ls.places
	}
}
