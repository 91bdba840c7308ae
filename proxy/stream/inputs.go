package stream

import (
	"fmt"
	"net/netip"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/config/match/tree"
)

// Inputs returns what an xDS matcher can read of a connection, or of a request before it has a response. Package expr
// adds CEL.
func Inputs(request bool) tree.Inputs[*Info] {
	in := tree.Inputs[*Info]{
		Source:       func(i *Info) netip.AddrPort { return i.Client },
		DirectSource: func(i *Info) netip.AddrPort { return i.Peer.DirectRemote },
		Destination:  func(i *Info) netip.AddrPort { return i.Peer.Local },
		ServerName:   func(i *Info) string { return i.Peer.ServerName },
		URIs:         func(i *Info) []string { return i.Peer.Names().URIs },
		DNSNames:     func(i *Info) []string { return i.Peer.Names().DNS },
		Subject:      func(i *Info) string { return i.Peer.Names().Subject },
		Metadata:     func(i *Info) map[string]*structpb.Struct { return i.Metadata },
		FilterState:  func(i *Info, key string) fmt.Stringer { return i.FilterState(key) },
	}
	if request {
		in.Request = func(i *Info) *match.Head { return i.Head() }
	}
	return in
}
