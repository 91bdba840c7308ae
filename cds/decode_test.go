package cds

import (
	"fmt"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/upstream"
)

// FuzzDecode compares decode with the ordinary decoder, which may differ only by having the metadata.
func FuzzDecode(f *testing.F) {
	for _, text := range []string{
		`name: "a" metadata {filter_metadata {key: "istio" value {fields {key: "k" value {string_value: "v"}}}}} alt_stat_name: "b"`,
		`name: "a" metadata {filter_metadata {key: "" value {}}}`,
		`name: "a" connect_timeout {seconds: 1} circuit_breakers {thresholds {}} outlier_detection {} common_lb_config {} filters {name: "f"}
			typed_extension_protocol_options {key: "k" value {}} transport_socket_matches [{name: "1" match {fields {key: "k" value {bool_value: true}}} transport_socket {name: "s"}}, {name: "2"}, {name: "3"}]`,
		`metadata {} connect_timeout {seconds: -1}`,
		`name: "a" metadata {typed_filter_metadata {key: "t" value {type_url: "t/x"}}}`,
	} {
		c := new(clusterv3.Cluster)
		if err := prototext.Unmarshal([]byte(text), c); err != nil {
			f.Fatal(err)
		}
		wire, _ := proto.Marshal(c)
		f.Add(wire)
		f.Add(append(wire, wire...))
		f.Add(append(wire, 0xff))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		short, ordinary, want := config.NewReport(upstream.Fields), config.NewReport(upstream.Fields), new(clusterv3.Cluster)
		got, wellFormed := decode(wire, short)
		ok := ordinary.Decode(wire, want)
		if ok != wellFormed || (short.Err() == nil) != (ordinary.Err() == nil) || fmt.Sprint(short.Ignored()) != fmt.Sprint(ordinary.Ignored()) {
			t.Fatalf("got %v and %v, want %v and %v", short.Err(), short.Ignored(), ordinary.Err(), ordinary.Ignored())
		}
		if ok {
			if got.Metadata, want.Metadata = nil, nil; !proto.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}
