package protoyaml

import (
	"errors"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

func inProtobuf(t testing.TB, m proto.Message) map[string][]byte {
	wire, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return map[string][]byte{"f.pb": wire, "F.PB_TEXT": []byte("\uFEFF" + prototext.Format(m))}
}

func TestProtobufFormats(t *testing.T) {
	for spelling, c := range spellings {
		want := new(clusterv3.Cluster)
		if err := protojson.Unmarshal([]byte(c[1]), want); err != nil {
			t.Fatal(err)
		}
		for name, data := range inProtobuf(t, want) {
			got := new(clusterv3.Cluster)
			if err := Unmarshal(name, data, got); err != nil || prototext.Format(got) != prototext.Format(want) {
				t.Errorf("%s in %s: got %v, %v", spelling, name, got, err)
			}
		}
	}
}

func TestProtobufErrors(t *testing.T) {
	for _, c := range []struct{ name, data, want string }{
		{"f.pb", "name: a\n", "f.pb: not a envoy.config.cluster.v3.Cluster in binary protobuf"},
		{"f.pb", "", "f.pb: the document is empty"},
		{"f.pb", "\xc2\x02\x00\xc2\x02\x02\x78\x01", "f.pb: filters[1]: unknown field of envoy.config.cluster.v3.Filter, with the number 15"},
		{"f.pb_text", "# nothing", "f.pb_text: the document is empty"},
		{"f.pb_text", "name: 'a'\nnam: 'b'", "f.pb_text:2: unknown field nam"},
		{"f.pb_text", "name: 'a'\n\ntype: 'b'", "f.pb_text:3: not valid text protobuf"},
		{"f.pb_text", "filters {typed_config {[a/b.C] {}}}", "f.pb_text:1: not valid text protobuf: unable to resolve message [a/b.C]"},
	} {
		if err := Unmarshal(c.name, []byte(c.data), new(clusterv3.Cluster)); err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.data, err, c.want)
		}
	}
	for name, data := range map[string]string{"f.pb": "\xf8\x7f\x01\x0a\x01a", "f.pb_text": "novel: 1 name: 'a'"} {
		var c clusterv3.Cluster
		if doc, err := (Options{AllowUnknown: true}).Unmarshal(name, []byte(data), &c); err != nil || len(doc.Unknown) != 1 || c.GetName() != "a" {
			t.Errorf("%s: got %v, unknown %v, error %v", name, &c, doc.Unknown, err)
		}
	}
}

func TestProtobufLimits(t *testing.T) {
	deep := structpb.NewNullValue()
	for range MaxDepth {
		deep = structpb.NewListValue(&structpb.ListValue{Values: []*structpb.Value{deep}})
	}
	for name, data := range inProtobuf(t, deep) {
		if err := Unmarshal(name, data, new(structpb.Value)); !errors.Is(err, errDepth) {
			t.Errorf("%s: got %.300v", name, err)
		}
	}
	for name, cluster := range map[string]string{"f.pb": "\x12\x00", "f.pb_text": "clusters{}"} {
		if err := Unmarshal(name, []byte(strings.Repeat(cluster, 500_000)), new(bootstrapv3.Bootstrap_StaticResources)); !errors.Is(err, ErrLimit) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// A file is read as protobuf's own decoder reads it, or refused.
func FuzzBinary(f *testing.F) {
	f.Add(inProtobuf(f, &clusterv3.Cluster{Name: "a", Filters: []*clusterv3.Filter{{Name: "b"}}})["f.pb"])
	f.Fuzz(func(t *testing.T, data []byte) {
		var got, want clusterv3.Cluster
		if Unmarshal("f.pb", data, &got) == nil && (proto.Unmarshal(data, &want) != nil || !proto.Equal(&got, &want)) {
			t.Errorf("got %v, want %v", &got, &want)
		}
	})
}
