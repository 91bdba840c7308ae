package assignment

import (
	"math"
	"net/netip"
	"strings"
	"unicode/utf8"
	"unsafe"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/hearth/hearth/config"
)

// Decode reads a ClusterLoadAssignment that came over EDS, where a host name is unsupported. The result is nil if it
// is rejected. Otherwise it points into wire, which must never change.
func Decode(wire []byte, r config.Report) *Assignment {
	return finish(decoder{}.readWire(wire, nil), wire, r)
}

// finish takes what readWire has made of the bytes.
func finish(a *Assignment, wire []byte, r config.Report) *Assignment {
	if a == nil {
		return decodeProto(wire, r)
	}
	if !a.checkWeights(r) {
		return nil
	}
	return a
}

// readWire reads an assignment that is valid and has only fields that work. For any other it returns nil. What it made of
// the groups of an earlier version, if any, saves work.
func (d decoder) readWire(wire []byte, before []precedents) *Assignment {
	whole := unsafe.String(unsafe.SliceData(wire), len(wire))
	groups, endpoints := count(whole)
	if groups > maxGroups || endpoints > maxEndpoints {
		return nil
	}
	a := Empty("")
	a.Groups = make([]Group, 0, groups)
	free := make([]Endpoint, endpoints)
	c := cursor{wire: whole}
	for c.more() {
		switch tag := c.tag(); tag {
		case 1<<3 | delimited:
			a.Name = c.text()
		case 2<<3 | delimited:
			g := Group{Endpoints: free[:0]}
			var known precedents
			if len(a.Groups) < len(before) {
				known = before[len(a.Groups)]
			}
			c.require(d.readGroup(&g, c.bytes(), known))
			n := len(g.Endpoints)
			g.Endpoints, free = g.Endpoints[:n:n], free[min(n, len(free)):]
			a.Groups = append(a.Groups, g)
		case 4<<3 | delimited:
			c.once(tag)
			c.require(readPolicy(c.bytes(), &a.Policy))
		default:
			return nil
		}
	}
	if c.odd || a.Name == "" {
		return nil
	}
	return a
}

// count sizes an assignment, so that all of its endpoints take one allocation.
func count(wire string) (groups, endpoints int) {
	for c := (cursor{wire: wire}); c.more(); {
		tag, group := c.tag(), cursor{wire: c.bytes()}
		if tag != 2<<3|delimited {
			continue
		}
		groups++
		for group.more() {
			if len(group.nextEndpoint()) >= smallestEndpoint {
				endpoints++
			}
		}
	}
	return groups, endpoints
}

// nextEndpoint reads a group up to the end of its next LbEndpoint. It returns "" if there is none.
func (c *cursor) nextEndpoint() string {
	for c.more() {
		tag := c.tag()
		if tag&7 == varint {
			c.uint32()
		} else if body := c.bytes(); tag == 2<<3|delimited {
			return body
		}
	}
	return ""
}

// smallestEndpoint is the size of an LbEndpoint with a path of one byte.
const smallestEndpoint = 9

// readPolicy leaves the policy, which comes once and is small, to the usual decoder.
func readPolicy(wire string, p *Policy) bool {
	m, r := new(endpointv3.ClusterLoadAssignment_Policy), config.NewReport(Fields)
	if r.Decode(bytesOf(wire), m) {
		*p = policyOf(m, r)
	}
	return r.Err() == nil && len(r.Ignored()) == 0
}

func (d decoder) readGroup(g *Group, wire string, known precedents) bool {
	c := cursor{wire: wire}
	for c.more() {
		tag := c.tag()
		if tag == 2<<3|delimited {
			g.Endpoints = append(g.Endpoints, Endpoint{Weight: 1})
			e, body := &g.Endpoints[len(g.Endpoints)-1], c.bytes()
			c.require(known.recall(e, body) || e.read(body))
			continue
		}
		c.once(tag)
		switch tag {
		case 1<<3 | delimited:
			c.require(d.readLocality(&g.Locality, c.bytes()))
		case 3<<3 | delimited:
			g.Weight = c.positive()
		case 5<<3 | varint:
			g.Priority = c.uint32()
			c.require(g.Priority <= MaxPriority)
		case 9<<3 | delimited:
			g.Metadata.wire = c.bytes()
			c.require(plainMetadata(g.Metadata.wire))
		default:
			return false
		}
	}
	return !c.odd
}

func (l *Locality) read(wire string) bool {
	var region, zone, subZone string
	c := cursor{wire: wire}
	for c.more() {
		switch c.tag() {
		case 1<<3 | delimited:
			region = c.text()
		case 2<<3 | delimited:
			zone = c.text()
		case 3<<3 | delimited:
			subZone = c.text()
		default:
			return false
		}
	}
	*l = NewLocality(region, zone, subZone)
	return !c.odd
}

// read reads an LbEndpoint.
func (e *Endpoint) read(wire string) bool {
	c := cursor{wire: wire}
	for c.more() {
		tag := c.tag()
		c.once(tag)
		switch tag {
		case 1<<3 | delimited:
			c.require(e.readHost(c.bytes()))
		case 2<<3 | varint:
			status := c.uint32()
			c.require(status <= uint32(corev3.HealthStatus_DEGRADED))
			e.Health = corev3.HealthStatus(status)
		case 3<<3 | delimited:
			e.Metadata.wire = c.bytes()
			c.require(plainMetadata(e.Metadata.wire))
		case 4<<3 | delimited:
			e.Weight = c.positive()
		default:
			return false
		}
	}
	return !c.odd && !e.Address.IsZero()
}

// readHost reads an Endpoint.
func (e *Endpoint) readHost(wire string) bool {
	var hostname string
	var check HealthCheck
	c := cursor{wire: wire}
	for c.more() {
		tag := c.tag()
		c.once(tag)
		switch tag {
		case 1<<3 | delimited:
			c.require(e.Address.read(c.bytes()))
		case 2<<3 | delimited:
			c.require(check.read(c.bytes()))
		case 3<<3 | delimited:
			hostname = strings.Clone(c.text())
		default:
			return false
		}
	}
	e.setRare(hostname, check)
	return !c.odd && (check.Port == 0 || !e.CheckAddress().IsUnix())
}

func (h *HealthCheck) read(wire string) bool {
	c := cursor{wire: wire}
	for c.more() {
		tag := c.tag()
		c.once(tag)
		switch tag {
		case 1<<3 | varint:
			h.Port = c.port()
		case 2<<3 | delimited:
			h.Hostname = strings.Clone(c.text())
		case 3<<3 | delimited:
			c.require(h.Address.read(c.bytes()))
		case 4<<3 | varint:
			h.Disabled = c.uint32() != 0
		default:
			return false
		}
	}
	return !c.odd
}

func (c *cursor) port() uint16 {
	port := c.uint32()
	c.require(port <= math.MaxUint16)
	return uint16(port)
}

func (a *Address) read(wire string) bool {
	if socket, rest, ok := cut(wire, 1); ok {
		text, port, _ := cut(socket, 2)
		ip, err := netip.ParseAddr(text)
		c := cursor{wire: port}
		if err != nil || ip.Zone() != "" || !c.more() || c.tag() != 3<<3|varint {
			return false
		}
		*a = IPAddress(netip.AddrPortFrom(ip, c.port()))
		return rest == "" && !c.more() && !c.odd
	}
	pipe, rest, _ := cut(wire, 2)
	path, more, _ := cut(pipe, 1)
	if rest != "" || more != "" || !utf8.ValidString(path) || checkPath(path) != nil {
		return false
	}
	*a = UnixAddress(path)
	return true
}
