package main

import (
	"context"
	"slices"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/standin"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/recording"
)

// replay measures a cold load of a recording, in a server that has no network but its control plane: see newServer. It has
// no targets, since fixed costs outweigh a small recording.
func (s *suite) replay(ctx context.Context) error {
	r, err := s.serveRecording(ctx)
	if err != nil {
		return err
	}
	hearth, floor, err := s.loadBesideFloor(ctx, s.replayPath, s.count, r)
	if err == nil {
		s.addLoad("Replay", "Cold load of the recording", hearth, floor, loadTargets{})
	}
	return err
}

func (s *suite) serveRecording(ctx context.Context) (*rig, error) {
	resources, unknown, err := recording.Read(s.replayPath)
	if err != nil {
		return nil, err
	}
	if len(unknown) > 0 {
		s.say("%d unknown fields are left out; the first is %v", len(unknown), unknown[0])
	}
	useLDS := slices.ContainsFunc(resources, func(r *anypb.Any) bool { return r.GetTypeUrl() == xdstype.Listener.URL })
	resources, empty := standin.Complete(resources)
	if empty > 0 {
		s.say("%d assignments and route tables are absent, and are sent empty", empty)
	}
	r, err := s.serveResponses(ctx, mesh.Mesh{}, recording.Responses(resources))
	if err == nil {
		r.useLDS = useLDS
	}
	return r, err
}
