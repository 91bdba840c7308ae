package dns

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	headerSize   = 12
	maxLabelSize = 63
	maxNameSize  = 254 // with the last dot
)

func isFull(name string) bool { return strings.HasSuffix(name, ".") }

// full returns a name with its last dot.
func full(name string) string { return strings.TrimSuffix(name, ".") + "." }

func canonical(name string) string { return strings.ToLower(full(name)) }

// validName says whether a name, other than the root, fits in a question.
func validName(name string) bool {
	for label := range strings.SplitSeq(strings.TrimSuffix(name, "."), ".") {
		if label == "" || len(label) > maxLabelSize {
			return false
		}
	}
	return len(full(name)) <= maxNameSize
}

// question is one query, with an id of its own.
type question struct {
	id   uint16
	name string
	kind dnsmessage.Type
	wire []byte
}

// newQuestion offers EDNS, unless udpSize is 0.
func newQuestion(name string, kind dnsmessage.Type, udpSize uint16) (question, error) {
	var id [2]byte
	rand.Read(id[:])
	q := question{id: binary.BigEndian.Uint16(id[:]), name: name, kind: kind}
	packed, err := dnsmessage.NewName(name)
	if err != nil {
		return q, err
	}
	m := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: q.id, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: packed, Type: kind, Class: dnsmessage.ClassINET}},
	}
	if udpSize > 0 {
		options := dnsmessage.Resource{Body: new(dnsmessage.OPTResource)}
		if err := options.Header.SetEDNS0(int(udpSize), dnsmessage.RCodeSuccess, false); err != nil {
			return q, err
		}
		m.Additionals = append(m.Additionals, options)
	}
	q.wire, err = m.Pack()
	return q, err
}

// message is what a look-up needs of a reply.
type message struct {
	dnsmessage.Header
	answers   []record
	soa, ns   bool // the authority section has such a record
	malformed bool // after its question
}

// record is an A, AAAA, CNAME or SRV record.
type record struct {
	name   string
	kind   dnsmessage.Type
	ttl    uint32
	addr   netip.Addr
	target net.SRV // of a CNAME, only the name
}

func (m *message) failed() bool {
	return m.RCode != dnsmessage.RCodeSuccess && m.RCode != dnsmessage.RCodeNameError
}

// codeName is the usual name of a failure.
func (m *message) codeName() string {
	switch m.RCode {
	case dnsmessage.RCodeFormatError:
		return "FORMERR"
	case dnsmessage.RCodeServerFailure:
		return "SERVFAIL"
	case dnsmessage.RCodeNotImplemented:
		return "NOTIMP"
	case dnsmessage.RCodeRefused:
		return "REFUSED"
	default:
		return fmt.Sprintf("with the error %d", m.RCode)
	}
}

// reply returns nil unless wire answers the question.
func (q question) reply(wire []byte) *message {
	var p dnsmessage.Parser
	header, err := p.Start(wire)
	if err != nil || !header.Response || header.ID != q.id {
		return nil
	}
	m := &message{Header: header}
	asked, err := p.Question()
	switch {
	case len(wire) == headerSize || errors.Is(err, dnsmessage.ErrSectionDone): // servers leave the question out of some errors
		if m.failed() {
			return m
		}
		return nil
	case err != nil || asked.Type != q.kind || asked.Class != dnsmessage.ClassINET || !strings.EqualFold(asked.Name.String(), q.name):
		return nil
	}
	m.malformed = m.readRecords(&p) != nil
	return m
}

// readRecords reads no more of a record than is needed. The parser refuses a dot in a label, which the mailbox of an SOA may have.
func (m *message) readRecords(p *dnsmessage.Parser) error {
	return errors.Join(
		p.SkipAllQuestions(),
		section(p.AnswerHeader, func(h dnsmessage.ResourceHeader) error { return m.readAnswer(p, h) }),
		section(p.AuthorityHeader, func(h dnsmessage.ResourceHeader) error {
			m.soa, m.ns = m.soa || h.Type == dnsmessage.TypeSOA, m.ns || h.Type == dnsmessage.TypeNS
			return p.SkipAuthority()
		}),
		section(p.AdditionalHeader, func(h dnsmessage.ResourceHeader) error {
			if h.Type == dnsmessage.TypeOPT {
				m.RCode = h.ExtendedRCode(m.RCode)
			}
			return p.SkipAdditional()
		}),
	)
}

// section calls read for each record, which it must consume. It gets an empty header for one that cannot be read.
func section(next func() (dnsmessage.ResourceHeader, error), read func(dnsmessage.ResourceHeader) error) error {
	for {
		h, err := next()
		if errors.Is(err, dnsmessage.ErrSectionDone) {
			return nil
		}
		if err := read(h); err != nil {
			return err
		}
	}
}

func (m *message) readAnswer(p *dnsmessage.Parser, h dnsmessage.ResourceHeader) error {
	r := record{name: h.Name.String(), kind: h.Type, ttl: uint32(max(0, int32(h.TTL)))} // a top bit means 0, says RFC 2181
	var err error
	switch {
	case h.Type == dnsmessage.TypeA && h.Length == net.IPv4len:
		var body dnsmessage.AResource
		body, err = p.AResource()
		r.addr = netip.AddrFrom4(body.A)
	case h.Type == dnsmessage.TypeAAAA && h.Length == net.IPv6len:
		var body dnsmessage.AAAAResource
		body, err = p.AAAAResource()
		r.addr = netip.AddrFrom16(body.AAAA)
	case h.Type == dnsmessage.TypeA, h.Type == dnsmessage.TypeAAAA:
		return errors.New("an address has the wrong length")
	case h.Type == dnsmessage.TypeCNAME:
		var body dnsmessage.CNAMEResource
		body, err = p.CNAMEResource()
		r.target.Target = body.CNAME.String()
	case h.Type == dnsmessage.TypeSRV:
		var body dnsmessage.SRVResource
		body, err = p.SRVResource()
		r.target = net.SRV{Target: strings.ToLower(body.Target.String()), Port: body.Port, Priority: body.Priority, Weight: body.Weight}
	default:
		return p.SkipAnswer()
	}
	m.answers = append(m.answers, r)
	return err
}
