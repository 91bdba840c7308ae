package lds

import (
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/lds/internal/chainmatch"
	"github.com/hearth/hearth/lds/internal/overload"
	"github.com/hearth/hearth/lds/internal/rds"
)

// listener is one version of a listener. It owns its front and its chains from being built until it is discarded or
// retired.
type listener struct {
	name     string
	front    *front
	chains   []*chain // by their place in filter_chains, then the default chain
	table    chainmatch.Table
	fallback *chain              // the default chain, or nil
	byMatch  map[string]*chain   // for the next version to find its unchanged chains
	byPort   map[uint16][]*chain // by destination_port, or 0; without the default chain

	matcher     func(chainmatch.Conn) (int, bool) // filter_chain_matcher, in place of table; or nil
	matcherWire string

	api    bool            // its default chain stands for api_listener
	valid  bool            // it has no fault but lacks
	lacks  []config.Closed // its closed parts, of any size
	closed bool            // as a whole: it holds its addresses, and serves nobody

	// The rest belongs to the loop.
	admitted bool
	sockets  []*socket // one for each address; none if it does not bind, or has been stopped
	routes   []rds.Use
	unfollow func()                   // for what its closed chains name; may be nil
	heirs    []*gate                  // of other names that wait for its addresses
	version  *warm.Version[*listener] // set once it is active
}

// find returns the chain that matches a connection, or nil.
func (l *listener) find(conn chainmatch.Conn) *chain {
	find := l.matcher
	if find == nil {
		find = l.table.Find
	}
	if i, ok := find(conn); ok {
		return l.chains[i]
	}
	return l.fallback
}

// pathOf returns the field that holds chain number i.
func (l *listener) pathOf(i int) string {
	if l.chains[i] == l.fallback {
		return l.fallbackPath()
	}
	return "filter_chains[" + strconv.Itoa(i) + "]"
}

func (l *listener) fallbackPath() string {
	if l.api {
		return "api_listener"
	}
	return "default_filter_chain"
}

// front is all of a listener but its filter chains. Versions that differ only in their chains share one, and so the
// connections that are still being inspected pass from one to the next.
type front struct {
	part
	name    string
	current atomic.Pointer[listener] // the last version that was active with this front
	log     *slog.Logger

	statName    string
	stats       *listenerStats
	limit       listenerLimit
	overload    *overload.Manager
	logs        []func(*Ended)
	bufferLimit int64

	addresses []address // none for a kind of listener that Hearth lacks
	bound     []address // those that get a socket if it binds: all, or none if they are too many
	binds     bool
	inbound   bool
	outbound  bool
	// ignoresHealth keeps the drain signal from a failing health check.
	ignoresHealth bool

	inspectors        []inspector
	inspection        string        // equal in fronts that learn the same of a connection
	inspectTimeout    time.Duration // 0 for none
	continueOnTimeout bool
	restoresDst       bool // an inspector may change the destination
	handsOff          bool // use_original_dst
}

// findings keeps what was found in building a front or a chain, for each later version that takes it over to report again.
type findings struct{ report *config.Report }

// keep adds a part's own report to r, and remembers it if a later verdict would depend on it.
func (f *findings) keep(own, r config.Report) {
	r.Merge(own)
	if verdict, err := warm.Judge(own); verdict != nil || err != nil {
		f.report = &own
	}
}

func (f findings) repeat(r config.Report) {
	if f.report != nil {
		r.Merge(*f.report)
	}
}
