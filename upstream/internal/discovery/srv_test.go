package discovery

import (
	"context"
	"net"
	"testing"

	"github.com/hearth/hearth/internal/base/guard"
	"github.com/hearth/hearth/upstream/assignment"
	"github.com/hearth/hearth/upstream/internal/dns"
)

func TestPanicWhileResolvingATargetFailsTheWatch(t *testing.T) {
	names := NewDNS(func(context.Context, string, dns.Family, *dns.Config) (dns.Answer, error) { panic("boom") })
	s := &service{
		target: target{resolving: &resolving{DNS: names}, endpoint: &assignment.Endpoint{Address: assignment.NamedAddress("_web._tcp.test", 0)}},
		lookupSRV: func(context.Context, string, *dns.Config) (dns.Services, error) {
			return dns.Services{Records: []net.SRV{{Target: "web.test.", Port: 80}}}, nil
		},
	}
	_, err := s.watch(t.Context(), func(*assignment.Assignment) error {
		t.Error("the hosts were replaced")
		return nil
	})
	if !guard.Failed(err) {
		t.Errorf("got %v, want the panic", err)
	}
}
