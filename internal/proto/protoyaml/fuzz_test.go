package protoyaml

import (
	"encoding/json"
	"errors"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
)

// What protojson takes means the same here.
func FuzzAgainstProtojson(f *testing.F) {
	for _, c := range spellings {
		f.Add([]byte(c[1]))
	}
	f.Add([]byte(`{"positiveIntValue":"18446744073709551615","negativeIntValue":-9.223372036854775808e18,"doubleValue":"-Infinity","stringValue":"_-8"}`))
	f.Add([]byte(`{"@type":"x/google.protobuf.Timestamp","value":"2020-01-02T03:04:05Z"}`))
	f.Add([]byte(`[-0, 1e-7, "\u00e9\"", true, null, {"": []}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, want := range []proto.Message{new(clusterv3.Cluster), new(structpb.ListValue), new(anypb.Any), new(descriptorpb.UninterpretedOption)} {
			got := want.ProtoReflect().New().Interface()
			err := Unmarshal("f", data, got)
			if !json.Valid(data) || protojson.Unmarshal(data, want) != nil || errors.Is(err, ErrLimit) {
				continue
			}
			if err != nil || !proto.Equal(got, want) {
				t.Errorf("%T: got %v, %v; protojson reads %v", want, got, err, want)
			}
		}
	})
}

// Any text gives errors with a file name, or a message that can be encoded.
func FuzzYAML(f *testing.F) {
	for _, c := range spellings {
		f.Add([]byte(c[0]), "filters[0].typed_config.c")
	}
	for text := range mistakes {
		f.Add([]byte(text), "metadata.filter_metadata[a]")
	}
	f.Fuzz(func(t *testing.T, data []byte, path string) {
		var c clusterv3.Cluster
		doc, err := Options{}.Unmarshal("f", data, &c)
		if line := doc.Line(path); line < 0 || line > len(data)+1 {
			t.Errorf("line %d", line)
		}
		if err == nil {
			if _, err := proto.Marshal(&c); err != nil {
				t.Error(err)
			}
		} else if faults, _ := errors.AsType[Errors](err); len(faults) == 0 || faults[0].File != "f" {
			t.Errorf("error %#v", err)
		}
	})
}
