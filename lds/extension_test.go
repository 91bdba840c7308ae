package lds_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/lds/proxyprotocol"
)

const (
	lineHeader   = "PROXY TCP4 192.0.2.1 192.0.2.2 11 22\r\n"
	binaryHeader = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x1b\xc0\x00\x02\x01\xc0\x00\x02\x02\x00\x0b\x00\x16" +
		"\x02\x00\x03a\xff\xfe" + "\x02\x00\x01b" + "\xea\x00\x02\xff\x00"
)

func proxyProtocol(fields string) string {
	return fmt.Sprintf(`{name: pp, typed_config: {"@type": %s, %s}}`, proxyprotocol.TypeURL, fields)
}

// behindBalancer has the PROXY protocol, and a custom filter that answers a line with it and all that is known of the client.
func behindBalancer() lds.ManagerOptions {
	opts := withCustom(func(*lds.FilterContext, *anypb.Any) (lds.Filter, error) {
		return func(_ context.Context, c *lds.Conn) {
			line, _ := bufio.NewReader(c).ReadString('\n')
			fmt.Fprintf(c, "%q %v %v %v %T\n", line, c.RemoteAddr(), c.OriginalDst, c.Metadata["envoy.filters.listener.proxy_protocol"].AsMap(), c.Conn)
		}, nil
	})
	opts.Filters[proxyprotocol.TypeURL] = proxyprotocol.Factory()
	return opts
}

func TestProxyProtocolNamesTheClient(t *testing.T) {
	r := newRig(t, behindBalancer())
	rules := `rules: [{tlv_type: 2, on_tlv_present: {key: name}}, {tlv_type: 234, on_tlv_present: {key: id, value_string_encoding: BASE64}}]`
	r.serve(listener("front", anyPort, `listener_filters: [%s], default_filter_chain: {%s}, filter_chains: [{filters: [%s], filter_chain_match: {
		destination_port: 22, direct_source_prefix_ranges: [{address_prefix: 127.0.0.0, prefix_len: 8}],
		source_prefix_ranges: [{address_prefix: 192.0.2.1, prefix_len: 32}]}}]`, proxyProtocol(rules), say("other"), custom))
	for header, want := range map[string]string{
		lineHeader:   `"hello\n" 192.0.2.1:11 192.0.2.2:22 map[] *net.TCPConn`,
		binaryHeader: `"hello\n" 192.0.2.1:11 192.0.2.2:22 map[id:/wA= name:a!!] *net.TCPConn`,
		"PROXY TCP4 192.0.2.3 192.0.2.2 1 22\r\n": "other",
		"PROXY UNKNOWN\r\n":                       "other",
		"PROXY TCP4 nonsense\r\n":                 "closed",
		"":                                        "closed",
	} {
		equal(r, fmt.Sprintf("after %q", header), r.open(r.addresses("front")[0]).ask(header+"hello"), want)
	}
	r.stat("proxy_proto.versions.v1.found", 3)
	r.stat("proxy_proto.versions.v1.error", 1)
	r.stat("proxy_proto.not_found_disallowed", 1)
}

func TestProxyProtocolVersionsAndPatience(t *testing.T) {
	inMemory(t, behindBalancer(), func(r *rig) {
		with := func(name, address, fields string) types.Resource {
			return listener(name, address, "listener_filters: [%s], filter_chains: [{filters: [%s]}]", proxyProtocol(fields), custom)
		}
		r.serve(with("strict", one, "disallowed_versions: [V1]"), with("lax", two, "disallowed_versions: [V1], allow_requests_without_proxy_protocol: true"))
		equal(r, "a disallowed version", r.open(one).ask(lineHeader), "closed")
		r.matches(r.open(two).ask(lineHeader), `^"PROXY TCP4 .*" pipe invalid`)
		r.matches(r.open(two).ask("hello"), `^"hello\\n" pipe invalid`)

		slow := r.open(one)
		for i := range len(binaryHeader) {
			_, err := io.WriteString(slow, binaryHeader[i:i+1])
			r.must(err)
		}
		r.matches(slow.ask("hello"), `^"hello\\n" 192.0.2.1:11`)
		_, err := io.WriteString(r.open(one), binaryHeader[:20])
		r.must(err)
		time.Sleep(15 * time.Second)
		r.stat("listener.127.0.0.1_1.downstream_pre_cx_timeout", 1)

		r.nack("disallowed_versions", with("strict", one, "disallowed_versions: [V1, V2]"))
	})
}

func TestFilterInTheWrongPlaceIsInvalid(t *testing.T) {
	inMemory(t, behindBalancer(), func(r *rig) {
		r.serve(simple("front", one, say("a")))
		r.nack("is a listener filter, not a network filter", simple("front", one, before(proxyProtocol("stat_prefix: a"), say("b"))))
		r.nack("is a network filter, not a listener filter", listener("front", one, "listener_filters: [%s], filter_chains: [{%s}]", custom, say("b")))
		equal(r, "answer", r.probe(one), "a")
	})
}

func TestListenerFilterMayWarmAndPanic(t *testing.T) {
	warmed := make(chan func(), 1)
	inMemory(t, withCustom(lds.ListenerFilter(func(fc *lds.FilterContext, _ *anypb.Any) (lds.Inspector, error) {
		warmed <- fc.Await("the list", time.Hour)
		return func(*lds.Conn) error { panic("as asked") }, nil
	})), func(r *rig) {
		r.serve(simple("front", one, say("a")))
		r.ack(listener("front", one, "listener_filters: [%s], filter_chains: [{%s}]", custom, say("b")))
		equal(r, "while it warms", r.probe(one), "a")
		(<-warmed)()
		synctest.Wait()
		equal(r, "afterwards", r.probe(one), "closed")
	})
}

func TestAccessLogGetsEveryConnection(t *testing.T) {
	lines := make(chan string, 10)
	log := lds.AccessLog(func(fc *lds.FilterContext, cfg *accesslogv3.AccessLog) (func(*lds.Ended), error) {
		fc.OnClose(func() { lines <- "closed " + cfg.GetName() })
		return func(e *lds.Ended) {
			lines <- fmt.Sprintln(cfg.GetName(), e.Chain, time.Since(e.Start), errors.Is(e.Err, lds.ErrNoChain))
		}, nil
	})
	inMemory(t, lds.ManagerOptions{Filters: map[string]lds.Factory{lds.AccessLogType: log}}, func(r *rig) {
		r.serve(listener("front", one, `access_log: [{name: log}], additional_addresses: [{address: %s}],
			filter_chains: [{name: first, filter_chain_match: {destination_port: 1}, %s}]`, socketAddress(two), say("a")))
		c := r.connected(one)
		start := time.Now()
		equal(r, "answer", r.probe(two), "closed")
		equal(r, "line", strings.TrimSpace(<-lines), "log  0s true")
		r.ack()
		time.Sleep(time.Minute - time.Since(start))
		c.Close()
		equal(r, "line of a connection that drained", strings.TrimSpace(<-lines), "log first 1m0s false")
		equal(r, "last", <-lines, "closed log")
	})
}
