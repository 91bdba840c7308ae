package sim

import (
	"context"
	"net"
	"strings"

	miekg "github.com/miekg/dns"
)

// zone holds the names that a peer looks up.
const zone = ".test"

// serveDNS answers a peer's lookups until conn is closed. One of an unknown name is held until that is put, or ctx ends.
func (p *plane) serveDNS(ctx context.Context, conn net.PacketConn) {
	_ = miekg.ActivateAndServe(nil, conn, miekg.HandlerFunc(func(w miekg.ResponseWriter, query *miekg.Msg) { // it ends with an error of conn
		reply, question := new(miekg.Msg).SetReply(query), query.Question[0] // the server takes only queries that have one
		addrs, err := p.lookUp(ctx, strings.TrimSuffix(strings.ToLower(question.Name), zone+"."))
		if err != nil {
			reply.Rcode = miekg.RcodeServerFailure
		}
		for _, addr := range addrs {
			reply.Answer = append(reply.Answer, &miekg.A{Hdr: miekg.RR_Header{Name: question.Name, Rrtype: miekg.TypeA, Class: miekg.ClassINET}, A: addr.AsSlice()})
		}
		reply.RecursionAvailable = true
		_ = w.WriteMsg(reply) // as for any lost datagram, the peer asks again
	}))
}
