package main

import (
	"fmt"
	"runtime"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/hearth/hearth/internal/recording"
)

// decode unmarshals every resource, but not the Anys inside it, and hands it to use.
func decode(responses []*discoveryv3.DiscoveryResponse, use func(proto.Message) error) error {
	for _, r := range responses {
		kind, err := protoregistry.GlobalTypes.FindMessageByURL(r.GetTypeUrl())
		if err != nil {
			return fmt.Errorf("%s: %w", r.GetTypeUrl(), err)
		}
		for i, resource := range r.GetResources() {
			m := kind.New().Interface()
			err = proto.Unmarshal(resource.GetValue(), m)
			if err == nil {
				err = use(m)
			}
			if err != nil {
				return fmt.Errorf("resource %d of %s: %w", i, r.GetTypeUrl(), err)
			}
		}
	}
	return nil
}

func validate(m proto.Message) error {
	if v, ok := m.(interface{ ValidateAll() error }); ok {
		return v.ValidateAll()
	}
	return nil
}

// floorStep returns a step that appends D for the rig's folder. Each message is dropped at once, which is the cheapest way.
func (r *rig) floorStep(samples *[]float64) func() error {
	return func() error {
		responses, err := recording.ReadResponses(r.folder)
		if err != nil {
			return err
		}
		check := validate
		if r.mesh.Clusters == 0 { // the server reports what is invalid in a recording
			check = func(m proto.Message) error {
				_ = validate(m)
				return nil
			}
		}
		liveHeap()
		c, err := spent(func() error { return decode(responses, check) })
		runtime.KeepAlive(responses)
		*samples = append(*samples, c.cpu)
		return err
	}
}

// decodedHeap is what the rig's resources take as decoded messages.
func (r *rig) decodedHeap() (float64, error) {
	responses, err := recording.ReadResponses(r.folder)
	if err != nil {
		return 0, err
	}
	var kept []proto.Message
	before := liveHeap()
	err = decode(responses, func(m proto.Message) error {
		kept = append(kept, m)
		return nil
	})
	after := liveHeap()
	runtime.KeepAlive(kept)
	runtime.KeepAlive(responses)
	return after - before, err
}
