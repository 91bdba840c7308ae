package dns

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/dns/dnsmessage"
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
func (c *client) addresses(ctx context.Context, name string, kind dnsmessage.Type) (Answer, error) {
	records, ttl, err := c.records(ctx, name, kind)
	var answer Answer
	seen := map[netip.Addr]bool{}
	for _, record := range records {
		if addr := record.addr; !seen[addr] {
			answer.Addrs, answer.TTL, seen[addr] = append(answer.Addrs, addr), ttl, true
		}
	}
	return answer, err
}

// records returns those of one kind for a full name, and the least TTL on the way. It follows aliases, also where a server
// leaves that undone.
func (c *client) records(ctx context.Context, name string, kind dnsmessage.Type) ([]record, time.Duration, error) {
	ttl := uint32(math.MaxInt32)
	for aliases := 0; ; {
		reply, err := c.query(ctx, name, kind)
		if err != nil || reply.RCode == dnsmessage.RCodeNameError {
			return nil, 0, err
		}
		asked := name
		for alias := aliasOf(reply, name); alias != nil; alias = aliasOf(reply, name) {
			aliases++
			if aliases > maxAliases {
				return nil, 0, errAliases
			}
			name, ttl = alias.target.Target, min(ttl, alias.ttl)
		}
		var records []record
		for _, record := range reply.answers {
			if record.kind == kind && strings.EqualFold(record.name, name) {
				records, ttl = append(records, record), min(ttl, record.ttl)
			}
		}
		if records != nil {
			return records, time.Duration(ttl) * time.Second, nil
		}
		if name == asked || reply.soa {
			return nil, 0, nil
		}
	}
}

func aliasOf(reply *message, name string) *record {
	for i, record := range reply.answers {
		if record.kind == dnsmessage.TypeCNAME && strings.EqualFold(record.name, name) {
			return &reply.answers[i]
		}
	}
	return nil
}

// query returns the first reply that gives records, or says that there are none. The error is a refusal only if every
// try ended in one.
func (c *client) query(ctx context.Context, name string, kind dnsmessage.Type) (*message, error) {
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

func (c *client) ask(ctx context.Context, server netip.AddrPort, name string, kind dnsmessage.Type) (*message, error) {
	reply, err := c.send(ctx, server, name, kind, c.UDPSize)
	if err == nil && reply.RCode == dnsmessage.RCodeFormatError { // a server from before EDNS
		reply, err = c.send(ctx, server, name, kind, 0)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("server %s: %w", server, err)
	case reply.failed():
		return nil, refusal{server, reply.codeName()}
	case reply.Truncated:
		return nil, refusal{server, "only in part"}
	case reply.RCode == dnsmessage.RCodeSuccess && len(reply.answers) == 0 && !reply.Authoritative && !reply.RecursionAvailable &&
		reply.ns && !reply.soa:
		return nil, refusal{server, "with a referral"}
	}
	return reply, nil
}

// send falls back to TCP when the reply does not fit a datagram.
func (c *client) send(ctx context.Context, server netip.AddrPort, name string, kind dnsmessage.Type, udpSize uint16) (*message, error) {
	question, err := newQuestion(name, kind, udpSize)
	if err != nil {
		return nil, err
	}
	if !c.TCP {
		if reply, err := c.exchange(ctx, "udp", server, question); err != nil || !reply.Truncated {
			return reply, err
		}
	}
	return c.exchange(ctx, "tcp", server, question)
}

// exchange uses a new connection, and so a new source port, for each question.
func (c *client) exchange(ctx context.Context, network string, server netip.AddrPort, question question) (*message, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	socket, err := c.dial(ctx, network, server.String())
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })()

	if network == "tcp" {
		return askStream(socket, question)
	}
	return askDatagram(socket, question, int(c.UDPSize))
}

func askDatagram(socket net.Conn, question question, size int) (*message, error) {
	if _, err := socket.Write(question.wire); err != nil {
		return nil, err
	}
	for wire := make([]byte, size); ; {
		n, err := socket.Read(wire)
		if err != nil {
			return nil, err
		}
		// A datagram that is malformed or answers something else is passed over: the real reply may follow.
		switch reply := question.reply(wire[:n:n]); {
		case reply == nil:
		case reply.Truncated || n == size: // a full buffer means that the datagram may have been cut
			reply.Truncated = true
			return reply, nil
		case !reply.malformed:
			return reply, nil
		}
	}
}

// askStream sends and reads messages that follow their length.
func askStream(socket net.Conn, question question) (*message, error) {
	if _, err := socket.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(question.wire))), question.wire...)); err != nil {
		return nil, err
	}
	var size uint16
	if err := binary.Read(socket, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	wire := make([]byte, size)
	if _, err := io.ReadFull(socket, wire); err != nil {
		return nil, err
	}
	reply := question.reply(wire)
	if reply == nil || reply.malformed {
		return nil, errors.New("the reply is malformed or answers another question")
	}
	return reply, nil
}
