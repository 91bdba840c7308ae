package admin

import (
	"net/http/httptest"
	"testing"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

func TestStreamedMessageReadsBack(t *testing.T) {
	entries := []*statusv3.ClientConfig_GenericXdsConfig{{Name: "a"}, {}, {Name: "b\n}"}}
	for _, m := range []proto.Message{
		new(adminv3.Listeners),
		&adminv3.Listeners{ListenerStatuses: []*adminv3.ListenerStatus{{Name: "a"}, {Name: "b"}}},
		&statusv3.ClientStatusResponse{Config: []*statusv3.ClientConfig{{ClientScope: "s", GenericXdsConfigs: entries}, {GenericXdsConfigs: entries}, {}}},
	} {
		page, got := httptest.NewRecorder(), m.ProtoReflect().New().Interface()
		streamProto(page, m, 2)
		if err := protojson.Unmarshal(page.Body.Bytes(), got); err != nil || !proto.Equal(m, got) {
			t.Errorf("%v was written as %s: %v", m, page.Body, err)
		}
	}
}
