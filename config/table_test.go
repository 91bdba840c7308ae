package config

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	// The messages that the table names.
	_ "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/config/grpc_credential/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/common/dns/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dns/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dynamic_forward_proxy/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/health_check/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/http_inspector/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/cluster_provided/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/common/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/least_request/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/maglev/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/override_host/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/random/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/ring_hash/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/round_robin/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/subset/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/wrr_locality/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/network/dns_resolver/apple/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/network/dns_resolver/cares/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/network/dns_resolver/getaddrinfo/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/omit_host_metadata/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/priority/previous_priorities/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/proxy_protocol/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
)

func descriptorOf(t *testing.T, name protoreflect.FullName) protoreflect.MessageDescriptor {
	t.Helper()
	mt, err := protoregistry.GlobalTypes.FindMessageByName(name)
	if err != nil {
		t.Errorf("%s has a rule, but is no message, or its package is not imported by table_test.go", name)
		return nil
	}
	return mt.Descriptor()
}

func TestRulesNameRealFieldsOnce(t *testing.T) {
	ruled := map[protoreflect.FullName]bool{}
	for _, r := range allRules() {
		if ruled[r.message] {
			t.Errorf("%s has two rules", r.message)
		}
		ruled[r.message] = true
		md := descriptorOf(t, r.message)
		if md == nil {
			continue
		}
		names := slices.Collect(maps.Keys(r.partly))
		for name := range strings.FieldsSeq(r.works + " " + r.ignored + " " + r.offOnly) {
			names = append(names, protoreflect.Name(name))
		}
		for i, name := range names {
			if md.Fields().ByName(name) == nil {
				t.Errorf("%s has no field %s", r.message, name)
			} else if slices.Contains(names[:i], name) {
				t.Errorf("%s.%s is listed twice", r.message, name)
			}
		}
	}
}

func TestWorkingFieldsLeadToRules(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(verdicts())) {
		md := descriptorOf(t, name)
		for i := 0; md != nil && i < md.Fields().Len(); i++ {
			fd := md.Fields().Get(i)
			inner := judged(fd)
			if verdicts()[name][fd.Name()] == works && inner != nil && inner.Fields().Len() > 0 && verdicts()[inner.FullName()] == nil {
				t.Errorf("%s works, but %s has no rule", fd.FullName(), inner.FullName())
			}
		}
	}
}

// An extension can stand in several tables, such as a filter that both listeners and clusters have.
func TestExtensionsAgree(t *testing.T) {
	for _, e := range allExtensions() {
		if !e.message.IsValid() || e.why == "" {
			t.Errorf("the extension %q needs a type's name and a reason", e.message)
		}
		if kept := extensions()[e.message]; kept.why != e.why || (kept.inert == nil) != (e.inert == nil) {
			t.Errorf("%s is listed twice, and differently", e.message)
		}
	}
}
