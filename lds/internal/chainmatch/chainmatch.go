// Package chainmatch chooses a listener's filter chain for a connection, in Envoy's order.
//
// The criteria are tried one after another. Each keeps only the chains that match it most specifically, and none is
// reconsidered: if a later criterion leaves no chain, there is no match.
package chainmatch

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
)

// maxEdges limits a table, in which the lists of one match multiply. A chain with no lists takes at most nine.
const maxEdges = 1 << 20

// Conn is what matching knows about a connection. Its addresses are zero on a unix socket.
type Conn struct {
	Destination, Source netip.AddrPort
	Direct              netip.AddrPort // the socket's own peer, where a listener filter may have named another Source
	ServerName          string         // in lower case
	Transport           string         // "raw_buffer" or "tls"
	Protocols           []string
}

// key is one value of one criterion. The zero key stands for a chain that does not set the criterion.
type key struct {
	text   string
	prefix netip.Prefix
	number uint32 // a port, a source type, or wildcardName
}

const wildcardName = 1

type edge struct {
	from int32
	key  key
}

// Table is a tree with one level for each criterion, and chains as its leaves. The zero Table is empty. Once filled, it
// is safe for concurrent use.
type Table struct {
	edges   map[edge]int32 // to the next node; at the last level, to the chain's number. The root is 0.
	lengths []int          // of the prefixes in use, ascending
	full    bool           // a match did not fit
}

// Add enters chain number n. The report stands at its filter_chain_match.
func (t *Table) Add(n int, m *listenerv3.FilterChainMatch, r config.Report) {
	if t.edges == nil {
		t.edges = map[edge]int32{}
	}
	levels := [][]key{
		{{number: m.GetDestinationPort().GetValue()}},
		t.prefixes(m.GetPrefixRanges(), "prefix_ranges", r),
		serverNames(m.GetServerNames(), r),
		{{text: m.GetTransportProtocol()}},
		keys(m.GetApplicationProtocols(), func(_ int, p string) key { return key{text: p} }),
		t.prefixes(m.GetDirectSourcePrefixRanges(), "direct_source_prefix_ranges", r),
		{{number: uint32(m.GetSourceType())}},
		t.prefixes(m.GetSourcePrefixRanges(), "source_prefix_ranges", r),
		keys(m.GetSourcePorts(), func(_ int, p uint32) key { return key{number: p} }),
	}
	size := 1
	for _, level := range levels {
		size = min(size*len(level), maxEdges+1)
	}
	if size > maxEdges {
		t.full = true
		return
	}
	err := t.insert(0, levels, int32(n))
	if errors.Is(err, errTooLarge) {
		t.full = true
		return
	}
	r.Fail("", err)
}

// Err returns a lack if some match did not fit. It is the whole listener's, since that chain's traffic would fall to another.
func (t *Table) Err() error {
	if t.full {
		return errTooLarge
	}
	return nil
}

var errTooLarge = config.OverLimit("the listener's matches combine into a table of more than %d entries", maxEdges)

func (t *Table) insert(node int32, levels [][]key, chain int32) error {
	for _, k := range levels[0] {
		if len(t.edges) >= maxEdges {
			return errTooLarge
		}
		next, known := t.edges[edge{node, k}]
		if len(levels) == 1 {
			if known {
				return fmt.Errorf("overlaps the match of filter_chains[%d]", next)
			}
			t.edges[edge{node, k}] = chain
			continue
		}
		if !known {
			next = int32(len(t.edges)) + 1
			t.edges[edge{node, k}] = next
		}
		if err := t.insert(next, levels[1:], chain); err != nil {
			return err
		}
	}
	return nil
}

func keys[T any](values []T, keyOf func(int, T) key) []key {
	list := make([]key, max(1, len(values)))
	for i, v := range values {
		list[i] = keyOf(i, v)
	}
	return list
}

func serverNames(names []string, r config.Report) []key {
	return keys(names, func(i int, name string) key {
		name = strings.ToLower(name)
		if strings.HasPrefix(name, "*.") {
			return key{text: name[1:], number: wildcardName}
		}
		if strings.Contains(name, "*") {
			r.Index("server_names", i).Invalid("", "a wildcard must be a whole first label, as in *.example.com; got %q", name)
		}
		return key{text: name}
	})
}

func (t *Table) prefixes(ranges []*corev3.CidrRange, field string, r config.Report) []key {
	return keys(ranges, func(i int, c *corev3.CidrRange) key {
		ip, err := netip.ParseAddr(c.GetAddressPrefix())
		if err != nil {
			r.Index(field, i).Fail("address_prefix", err)
			return key{text: c.GetAddressPrefix()}
		}
		bits := min(int(c.GetPrefixLen().GetValue()), ip.BitLen())
		if at, known := slices.BinarySearch(t.lengths, bits); !known {
			t.lengths = slices.Insert(t.lengths, at, bits)
		}
		return key{prefix: netip.PrefixFrom(ip, bits).Masked()}
	})
}

// Find returns the number of the chain that matches c.
func (t *Table) Find(c Conn) (n int, ok bool) {
	w := walk{table: t}
	w.step(w.try(key{number: uint32(c.Destination.Port())}))
	w.step(w.address(c.Destination.Addr()))
	w.step(w.serverName(c.ServerName))
	w.step(w.try(key{text: c.Transport}))
	w.step(slices.ContainsFunc(c.Protocols, func(p string) bool { return p != "" && w.try(key{text: p}) }))
	w.step(w.address(cmp.Or(c.Direct, c.Source).Addr()))
	w.step(w.try(key{number: uint32(sourceType(c))}))
	w.step(w.address(c.Source.Addr()))
	w.step(w.try(key{number: uint32(c.Source.Port())}))
	return int(w.node), w.node >= 0
}

func sourceType(c Conn) listenerv3.FilterChainMatch_ConnectionSourceType {
	if match.IsLocal(c.Source.Addr(), c.Destination.Addr()) {
		return listenerv3.FilterChainMatch_SAME_IP_OR_LOOPBACK
	}
	return listenerv3.FilterChainMatch_EXTERNAL
}

// walk is a descent through the table. Its node is -1 after a dead end.
type walk struct {
	table *Table
	node  int32
}

// try descends along k, if there is such an edge.
func (w *walk) try(k key) bool {
	next, ok := w.table.edges[edge{w.node, k}]
	if ok {
		w.node = next
	}
	return ok
}

// step finishes a level. If nothing specific matched, it falls back to the chains that do not set the criterion.
func (w *walk) step(descended bool) {
	if !descended && !w.try(key{}) {
		w.node = -1
	}
}

func (w *walk) address(ip netip.Addr) bool {
	if !ip.IsValid() {
		ip = netip.AddrFrom4([4]byte{255, 255, 255, 255}) // as in Envoy, so that 0.0.0.0/0 covers unix sockets
	}
	for _, bits := range slices.Backward(w.table.lengths) {
		if p, err := ip.Prefix(bits); err == nil && w.try(key{prefix: p}) {
			return true
		}
	}
	return false
}

func (w *walk) serverName(name string) bool {
	if w.try(key{text: name}) {
		return true
	}
	for i := 1; i < len(name)-1; i++ {
		if name[i] == '.' && w.try(key{text: name[i:], number: wildcardName}) {
			return true
		}
	}
	return false
}
