// Package dns resolves host names for DNS clusters. Unlike Go's own resolver it returns TTLs, and tells an answer with
// no addresses from a failure.
package dns

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// Options says where a resolver finds its settings, and how it reaches servers.
type Options struct {
	ResolvConf string // a path; /etc/resolv.conf if empty
	Hosts      string // a path; /etc/hosts if empty
	// Dial connects to a server over "udp" or "tcp". A UDP connection must also be a [net.PacketConn]. Nil uses the network.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Default is for look-ups that bring no settings. It may be nil.
	Default *Config
}

// Resolver looks names up. It caches no answers, keeps no goroutines, and is safe for concurrent use. It reads its
// files at the first look-up, and again whenever they have changed.
type Resolver struct {
	dial       func(ctx context.Context, network, address string) (net.Conn, error)
	defaults   *Config
	interfaces func() ([]net.Addr, error)
	system     file[systemConfig]
	hosts      file[hostsTable]
	lookups    atomic.Uint32 // for rotation
}

// Answer is the result of a look-up that did not fail.
type Answer struct {
	Addrs []netip.Addr // distinct; empty if the name does not exist or has no address of the family
	// TTL is the least of the records that led to the addresses. It is 0 if there are none, or they did not come from DNS.
	TTL time.Duration
}

// New returns a resolver.
func New(o Options) *Resolver {
	if o.Dial == nil {
		o.Dial = new(net.Dialer).DialContext
	}
	return &Resolver{
		dial:       o.Dial,
		defaults:   o.Default,
		interfaces: net.InterfaceAddrs,
		system:     file[systemConfig]{path: cmp.Or(o.ResolvConf, "/etc/resolv.conf"), parse: parseResolvConf},
		hosts:      file[hostsTable]{path: cmp.Or(o.Hosts, "/etc/hosts"), parse: parseHosts},
	}
}

// Lookup resolves an IP literal, a name in the hosts file or a name in DNS, in that order. The config may be nil.
//
// An error means that the addresses are unknown, and so that earlier ones should stay in use. An empty answer means
// that the servers said there are none.
func (r *Resolver) Lookup(ctx context.Context, name string, family Family, config *Config) (Answer, error) {
	if config == nil {
		config = cmp.Or(r.defaults, new(Config))
	}
	if ip, err := netip.ParseAddr(name); err == nil {
		return Answer{Addrs: family.Choose([]netip.Addr{ip})}, nil
	}
	answer, err := r.lookup(ctx, name, family, config)
	if err != nil {
		return Answer{}, fmt.Errorf("resolve %q: %w", name, err)
	}
	return answer, nil
}

func (r *Resolver) lookup(ctx context.Context, name string, family Family, config *Config) (Answer, error) {
	if !validName(name) {
		return Answer{}, errBadName
	}
	hosts, err := r.hosts.load()
	if err != nil {
		return Answer{}, err
	}
	usable, err := r.usableFamilies(config)
	if err != nil {
		return Answer{}, err
	}
	if known := hosts.find(name); len(family.Choose(known)) > 0 || isLocalhost(name) {
		return Answer{Addrs: family.Choose(slices.DeleteFunc(slices.Clone(known), usable.lacks))}, nil
	}
	return search(r, name, config, func(c *client, candidate string) (Answer, bool, error) {
		answer, err := c.resolve(ctx, candidate, family, usable)
		return answer, len(answer.Addrs) > 0, err
	})
}

// search asks for each full name that a name may stand for, until one has records.
func search[T any](r *Resolver, name string, config *Config, ask func(c *client, candidate string) (answer T, found bool, err error)) (none T, failure error) {
	system, err := r.system.load()
	if err != nil {
		return none, err
	}
	c := r.newClient(system, config)
	names := []string{full(name)}
	if !config.NoSearch {
		names = system.candidates(name)
	}
	for _, candidate := range names {
		answer, found, err := ask(c, candidate)
		switch {
		case found:
			return answer, nil
		case err != nil && !isRefusal(err):
			// Going on after silence could take a later search domain's host for the one that was meant.
			return none, err
		}
		failure = cmp.Or(failure, err)
	}
	return none, failure
}

// resolve asks for the families of one full name. Any address makes a success, even if the other family failed.
func (c *client) resolve(ctx context.Context, name string, family Family, usable families) (Answer, error) {
	ask := func(kind dnsmessage.Type) (Answer, error) {
		if kind == dnsmessage.TypeA && !usable.v4 || kind == dnsmessage.TypeAAAA && !usable.v6 {
			return Answer{}, nil
		}
		return c.addresses(ctx, name, kind)
	}
	first, second := dnsmessage.TypeA, dnsmessage.TypeAAAA
	if family == Auto || family == V6Only {
		first, second = second, first
	}
	var other Answer
	var otherErr error
	var both sync.WaitGroup
	if family == All {
		both.Go(func() { other, otherErr = ask(second) })
	}
	answer, err := ask(first)
	both.Wait()
	if (family == Auto || family == V4Preferred) && len(answer.Addrs) == 0 {
		other, otherErr = ask(second)
	}
	switch {
	case len(answer.Addrs) > 0 && len(other.Addrs) > 0:
		return Answer{append(answer.Addrs, other.Addrs...), min(answer.TTL, other.TTL)}, nil
	case len(answer.Addrs) > 0:
		return answer, nil
	case len(other.Addrs) > 0:
		return other, nil
	case otherErr != nil && !isRefusal(otherErr):
		return Answer{}, otherErr
	}
	return Answer{}, cmp.Or(err, otherErr)
}

// Choose returns those of the addresses that the family wants.
func (f Family) Choose(addrs []netip.Addr) []netip.Addr {
	var v4, v6 []netip.Addr
	for _, addr := range addrs {
		if addr.Is4() {
			v4 = append(v4, addr)
		} else {
			v6 = append(v6, addr)
		}
	}
	switch {
	case f == All:
		return append(v4, v6...)
	case f == V4Only, f == V4Preferred && v4 != nil, f == Auto && v6 == nil:
		return v4
	}
	return v6
}

// families says which kinds of address may be returned.
type families struct{ v4, v6 bool }

func (f families) lacks(addr netip.Addr) bool {
	return !addr.IsLoopback() && (addr.Is4() && !f.v4 || addr.Is6() && !f.v6)
}

func (r *Resolver) usableFamilies(config *Config) (families, error) {
	if !config.RoutableOnly {
		return families{true, true}, nil
	}
	addrs, err := r.interfaces()
	var f families
	for _, addr := range addrs {
		if network, ok := addr.(*net.IPNet); ok && !network.IP.IsLoopback() {
			is4 := network.IP.To4() != nil
			f = families{f.v4 || is4, f.v6 || !is4}
		}
	}
	return f, err
}

// isLocalhost reports whether RFC 6761 reserves the name for loopback.
func isLocalhost(name string) bool {
	return strings.HasSuffix("."+canonical(name), ".localhost.")
}
