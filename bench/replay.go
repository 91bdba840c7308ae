package main

import (
	"context"
	"slices"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/plane"
)

// replay has no targets, since fixed costs outweigh a small recording.
func (s *suite) replay(ctx context.Context) error {
	responses, err := plane.ReadFolder(s.replayFolder)
	if err != nil {
		return err
	}
	useLDS := slices.ContainsFunc(responses, func(r *discoveryv3.DiscoveryResponse) bool { return r.GetTypeUrl() == resource.ListenerType })
	r, err := s.serveFolder(ctx, s.replayFolder, mesh.Mesh{})
	if err != nil {
		return err
	}
	r.useLDS = useLDS
	hearth, floor, err := s.loadBesideFloor(ctx, s.replayFolder, r)
	if err == nil {
		s.addLoad("Replay", "Cold load of the recording", hearth, floor, nil, nil)
	}
	return err
}
