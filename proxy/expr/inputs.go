package expr

import (
	"fmt"
	"net/netip"

	xdstypev3 "github.com/cncf/xds/go/xds/type/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/config/match/tree"
	"github.com/hearth/hearth/proxy/stream"
)

// Inputs returns what an xDS matcher, with CEL, can read of a connection, or of a request before it has a response.
func (e Env) Inputs(request bool) tree.Inputs[*stream.Info] {
	in := tree.Inputs[*stream.Info]{
		Source:       func(i *stream.Info) netip.AddrPort { return i.Client },
		DirectSource: func(i *stream.Info) netip.AddrPort { return i.Peer.DirectRemote },
		Destination:  func(i *stream.Info) netip.AddrPort { return i.Peer.Local },
		ServerName:   func(i *stream.Info) string { return i.Peer.ServerName },
		URIs:         func(i *stream.Info) []string { return i.Peer.Names().URIs },
		DNSNames:     func(i *stream.Info) []string { return i.Peer.Names().DNS },
		Subject:      func(i *stream.Info) string { return i.Peer.Names().Subject },
		Metadata:     func(i *stream.Info) map[string]*structpb.Struct { return i.Metadata },
		FilterState:  func(i *stream.Info, key string) fmt.Stringer { return i.FilterState(key) },
		Expression: func(m *xdstypev3.CelExpression, r config.Report) func(*stream.Info) bool {
			return e.compileXDS(m, r).Holds
		},
	}
	if request {
		in.Request = func(i *stream.Info) *match.Head { return i.Head() }
	}
	return in
}
