package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	defaultPort    = 53
	defaultUDPSize = 1232 // fits any path without fragments
	maxAliases     = 16
)

var (
	errBadName = errors.New("not a valid host name")
	errAliases = errors.New("too many CNAME records in a row")
)

// refusal is a server's reply that it cannot or will not answer.
type refusal struct {
	server netip.AddrPort
	reason string
}

func (r refusal) Error() string { return fmt.Sprintf("server %s answered %s", r.server, r.reason) }

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

// client makes the queries of one look-up.
type client struct {
	Config // with every default filled in
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	first  atomic.Int32 // the server to ask first: the one after the last that gave no reply
}

func (r *Resolver) newClient(system *systemConfig, own *Config) *client {
	c := &client{dial: r.dial, Config: Config{
		Servers: own.Servers,
		TCP:     own.TCP || system.tcp,
		Timeout: cmp.Or(own.Timeout, system.timeout),
		Tries:   cmp.Or(own.Tries, system.tries),
		UDPSize: cmp.Or(own.UDPSize, defaultUDPSize),
	}}
	if len(c.Servers) == 0 || own.ServersAsFallback && len(system.servers) > 0 {
		c.Servers = system.servers
	}
	if len(c.Servers) == 0 {
		c.Servers = []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), defaultPort)}
	}
	if own.Rotate || system.rotate {
		first := r.lookups.Add(1) % uint32(len(c.Servers))
		c.Servers = slices.Concat(c.Servers[first:], c.Servers[:first])
	}
	return c
}

// addresses returns the A or AAAA records of a full name.
func (c *client) addresses(ctx context.Context, name string, kind uint16) (Answer, error) {
	records, ttl, err := c.records(ctx, name, kind)
	var answer Answer
	seen := map[netip.Addr]bool{}
	for _, record := range records {
		if addr := addressIn(record); addr.IsValid() && !seen[addr] {
			answer.Addrs, answer.TTL, seen[addr] = append(answer.Addrs, addr), ttl, true
		}
	}
	return answer, err
}

// records returns those of one kind for a full name, and the least TTL on the way. It follows aliases, also where a server
// leaves that undone.
func (c *client) records(ctx context.Context, name string, kind uint16) ([]dns.RR, time.Duration, error) {
	ttl := uint32(math.MaxInt32)
	for aliases := 0; ; {
		reply, err := c.query(ctx, name, kind)
		if err != nil || reply.Rcode == dns.RcodeNameError {
			return nil, 0, err
		}
		asked := name
		for alias := aliasOf(reply, name); alias != nil; alias = aliasOf(reply, name) {
			aliases++
			if aliases > maxAliases {
				return nil, 0, errAliases
			}
			name, ttl = alias.Target, min(ttl, ttlOf(alias))
		}
		var records []dns.RR
		for _, record := range reply.Answer {
			if header := record.Header(); header.Rrtype == kind && strings.EqualFold(header.Name, name) {
				records, ttl = append(records, record), min(ttl, ttlOf(record))
			}
		}
		if records != nil {
			return records, time.Duration(ttl) * time.Second, nil
		}
		if name == asked || hasAuthority(reply, dns.TypeSOA) {
			return nil, 0, nil
		}
	}
}

func aliasOf(reply *dns.Msg, name string) *dns.CNAME {
	for _, record := range reply.Answer {
		if alias, ok := record.(*dns.CNAME); ok && strings.EqualFold(alias.Hdr.Name, name) {
			return alias
		}
	}
	return nil
}

func addressIn(record dns.RR) (addr netip.Addr) {
	switch record := record.(type) {
	case *dns.A:
		addr, _ = netip.AddrFromSlice(record.A.To4())
	case *dns.AAAA:
		addr, _ = netip.AddrFromSlice(record.AAAA)
	}
	return addr
}

// ttlOf takes a TTL with its top bit set for 0, as RFC 2181 says.
func ttlOf(record dns.RR) uint32 { return uint32(max(0, int32(record.Header().Ttl))) }

func hasAuthority(reply *dns.Msg, kind uint16) bool {
	return slices.ContainsFunc(reply.Ns, func(record dns.RR) bool { return record.Header().Rrtype == kind })
}

// query returns the first reply that gives records, or says that there are none. The error is a refusal only if every
// try ended in one.
func (c *client) query(ctx context.Context, name string, kind uint16) (*dns.Msg, error) {
	var failure error
	first := int(c.first.Load())
	for try := range c.Tries * len(c.Servers) {
		i := (first + try) % len(c.Servers)
		reply, err := c.ask(ctx, c.Servers[i], name, kind)
		switch {
		case err == nil:
			return reply, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !isRefusal(err):
			failure = err
			c.first.Store(int32(i + 1)) // or each family and search domain would wait for it again
		case failure == nil:
			failure = err
		}
	}
	return nil, failure
}

func (c *client) ask(ctx context.Context, server netip.AddrPort, name string, kind uint16) (*dns.Msg, error) {
	question := new(dns.Msg).SetQuestion(name, kind).SetEdns0(c.UDPSize, false)
	reply, err := c.send(ctx, server, question)
	if err == nil && reply.Rcode == dns.RcodeFormatError { // a server from before EDNS
		reply, err = c.send(ctx, server, new(dns.Msg).SetQuestion(name, kind))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("server %s: %w", server, err)
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, refusal{server, cmp.Or(dns.RcodeToString[reply.Rcode], "with an unknown error")}
	case reply.Truncated:
		return nil, refusal{server, "only in part"}
	case reply.Rcode == dns.RcodeSuccess && len(reply.Answer) == 0 && !reply.Authoritative && !reply.RecursionAvailable &&
		hasAuthority(reply, dns.TypeNS) && !hasAuthority(reply, dns.TypeSOA):
		return nil, refusal{server, "with a referral"}
	}
	return reply, nil
}

// send falls back to TCP when the reply does not fit a datagram.
func (c *client) send(ctx context.Context, server netip.AddrPort, question *dns.Msg) (*dns.Msg, error) {
	if !c.TCP {
		if reply, err := c.exchange(ctx, "udp", server, question); err != nil || !reply.Truncated {
			return reply, err
		}
	}
	return c.exchange(ctx, "tcp", server, question)
}

// exchange uses a new connection, and so a new source port, for each question.
func (c *client) exchange(ctx context.Context, network string, server netip.AddrPort, question *dns.Msg) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	socket, err := c.dial(ctx, network, server.String())
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })()

	conn := &dns.Conn{Conn: socket, UDPSize: c.UDPSize}
	if err := conn.WriteMsg(question); err != nil {
		return nil, err
	}
	for {
		wire, err := conn.ReadMsgHeader(nil)
		if err != nil && !errors.Is(err, dns.ErrShortRead) {
			return nil, err
		}
		// A datagram that is malformed or answers something else is passed over: the real reply may follow.
		reply := new(dns.Msg)
		if err := reply.Unpack(wire); answers(reply, question) {
			if network == "udp" && (reply.Truncated || len(wire) >= int(c.UDPSize)) {
				reply.Truncated = true // a full buffer means that the datagram may have been cut
				return reply, nil
			}
			if err == nil {
				return reply, nil
			}
		}
		if network == "tcp" {
			return nil, errors.New("the reply is malformed or answers another question")
		}
	}
}

func answers(reply, question *dns.Msg) bool {
	if !reply.Response || reply.Id != question.Id {
		return false
	}
	if len(reply.Question) == 0 { // servers leave the question out of some errors
		return reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError
	}
	got, want := reply.Question[0], question.Question[0]
	return got.Qtype == want.Qtype && got.Qclass == want.Qclass && strings.EqualFold(got.Name, want.Name)
}
