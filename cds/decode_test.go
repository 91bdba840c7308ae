package cds

import (
	"fmt"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/support"
)

// FuzzDecode compares decode with the ordinary decoder, which may differ only by having the metadata.
func FuzzDecode(f *testing.F) {
	for _, text := range []string{
		`name: "a" metadata {filter_metadata {key: "istio" value {fields {key: "k" value {string_value: "v"}}}}} alt_stat_name: "b"`,
		`name: "a" metadata {filter_metadata {key: "" value {}}}`,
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
		short, ordinary, want := support.NewReport(), support.NewReport(), new(clusterv3.Cluster)
		got, ok := decode(wire, short), ordinary.Decode(wire, want)
		if ok != (got != nil) || (short.Err() == nil) != (ordinary.Err() == nil) || fmt.Sprint(short.Ignored()) != fmt.Sprint(ordinary.Ignored()) {
			t.Fatalf("got %v and %v, want %v and %v", short.Err(), short.Ignored(), ordinary.Err(), ordinary.Ignored())
		}
		if ok {
			if got.Metadata, want.Metadata = nil, nil; !proto.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}
