package config

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

func TestDecodedSizeIsLimited(t *testing.T) {
	emptyHosts := func(n int) []byte { return bytes.Repeat([]byte{2<<3 | 2, 0}, n) }
	packed, err := proto.Marshal(&listenerv3.Listener{ApiListener: &listenerv3.ApiListener{ApiListener: &anypb.Any{
		TypeUrl: "type.googleapis.com/envoy.config.route.v3.RouteConfiguration", Value: emptyHosts(1_000_000),
	}}})
	if err != nil {
		t.Fatal(err)
	}
	route := &routev3.Route{Match: &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_SafeRegex{
		SafeRegex: &matcherv3.RegexMatcher{Regex: strings.Repeat("a{1000}", 15)},
	}}}
	regexes, err := proto.Marshal(&routev3.VirtualHost{Routes: slices.Repeat([]*routev3.Route{route}, 200)})
	if err != nil {
		t.Fatal(err)
	}
	for m, wire := range map[proto.Message][]byte{
		new(routev3.RouteConfiguration): emptyHosts(1_000_000), new(listenerv3.Listener): packed, new(routev3.VirtualHost): regexes,
	} {
		if r := NewReport(); r.Decode(wire, m) || !errors.Is(r.Err(), errDecoded) || proto.Size(m) > 0 {
			t.Errorf("%s was decoded to %d bytes: %.200v", proto.MessageName(m), proto.Size(m), r.Err())
		}
	}

	r := NewReport()
	r.Decode(emptyHosts(70_000), new(routev3.RouteConfiguration))
	if faults, _ := errors.AsType[Findings](r.Err()); len(faults) != maxFindings+1 || !errors.Is(faults[maxFindings], errManyFindings) {
		t.Errorf("a table with many faults has %d findings", len(faults))
	}
}
