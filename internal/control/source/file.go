package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/proto/xdswire"
)

const (
	pollInterval    = 250 * time.Millisecond
	minPollInterval = 10 * time.Millisecond
	// settleTime is how long a changed file must stay as it is, so that a write in place is not read half done.
	settleTime = 50 * time.Millisecond
)

// file is a file source. It passes for a connection to a delta server, so that the one xDS client serves files too.
//
// It polls. Unlike notifications, that sees renames, writes in place, swapped links and replaced directories alike, on any
// file system.
type file struct {
	path      string
	directory string        // watched_directory, or empty
	interval  time.Duration // 0 for the default
}

func (file) Invoke(context.Context, string, any, any, ...grpc.CallOption) error {
	return errors.ErrUnsupported
}

func (f file) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return &fileStream{file: f, ctx: ctx, asked: make(chan struct{}, 1), added: map[string]bool{}, sent: map[string]bool{}}, nil
}

func statRegular(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, err
}

// stamp is the state of a file and its watched directory. Each is nil if it is missing.
type stamp [2]fs.FileInfo

func (f file) stamp() (s stamp) {
	s[0], _ = os.Stat(f.path)
	if f.directory != "" {
		s[1], _ = os.Stat(f.directory)
	}
	return s
}

func (s stamp) equal(other stamp) bool {
	return slices.EqualFunc(s[:], other[:], func(a, b fs.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
	})
}

// read returns the file's resources, each in a wrapper that names it.
func (f file) read(typeURL string) (version string, resources []*discoveryv3.Resource, err error) {
	if _, err := statRegular(f.path); err != nil {
		return "", nil, err
	}
	data, err := protoyaml.ReadFile(f.path)
	if err != nil {
		return "", nil, err
	}
	var response discoveryv3.DiscoveryResponse
	switch ext := filepath.Ext(f.path); {
	case len(bytes.TrimSpace(data)) == 0: // as it is for a moment during a write in place
		err = errors.New(`the file is empty; to list no resources, write "resources: []"`)
	case ext == ".pb":
		if r := config.NewReport(); r.CheckSize(response.ProtoReflect().Descriptor(), data) {
			err = proto.Unmarshal(data, &response)
		} else {
			err = r.Err()
		}
	case ext == ".pb_text":
		err = prototext.Unmarshal(data, &response)
	default:
		if err := protoyaml.Unmarshal(f.path, data, &response); err != nil {
			return "", nil, err
		}
	}
	if err == nil {
		resources, err = wrap(&response, typeURL)
	}
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", f.path, err)
	}
	return response.GetVersionInfo(), resources, nil
}

func wrap(response *discoveryv3.DiscoveryResponse, typeURL string) (resources []*discoveryv3.Resource, err error) {
	want := typeURL[strings.LastIndexByte(typeURL, '/')+1:]
	for i, body := range response.GetResources() {
		res := &discoveryv3.Resource{Resource: body}
		if body.MessageIs(res) {
			if err := body.UnmarshalTo(res); err != nil {
				return nil, fmt.Errorf("resources[%d]: %w", i, err)
			}
		}
		if got := res.GetResource().MessageName(); string(got) != want {
			return nil, fmt.Errorf("resources[%d]: has type %q, want %q", i, got, want)
		}
		name, _ := xdswire.Name(res.GetResource().GetValue())
		res.Name, res.Version = cmp.Or(res.GetName(), string(name)), cmp.Or(res.GetVersion(), response.GetVersionInfo())
		if res.GetName() == "" || !utf8.ValidString(res.GetName()) {
			return nil, fmt.Errorf("resources[%d]: has no name", i)
		}
		resources = append(resources, res)
	}
	return resources, nil
}

// fileStream answers the subscriptions to one type from a file.
type fileStream struct {
	file
	ctx   context.Context
	asked chan struct{} // a request waits for its answer

	mu      sync.Mutex // guards what SendMsg passes to RecvMsg
	typeURL string
	added   map[string]bool // subscribed to or claimed, and not yet answered

	loaded stamp           // when the file was last read
	fresh  bool            // its contents have been sent
	sent   map[string]bool // the names in them
}

func (*fileStream) Header() (metadata.MD, error) { return nil, nil } //nolint:nilnil // there is none
func (*fileStream) Trailer() metadata.MD         { return nil }
func (*fileStream) CloseSend() error             { return nil }
func (s *fileStream) Context() context.Context   { return s.ctx }

func (s *fileStream) SendMsg(m any) error {
	req, ok := m.(*discoveryv3.DeltaDiscoveryRequest)
	if !ok {
		return errors.ErrUnsupported
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.typeURL != "" && len(req.GetResourceNamesSubscribe()) == 0 {
		return nil
	}
	s.typeURL = req.GetTypeUrl()
	for _, name := range slices.AppendSeq(slices.Clone(req.GetResourceNamesSubscribe()), maps.Keys(req.GetInitialResourceVersions())) {
		s.added[name] = true
	}
	select {
	case s.asked <- struct{}{}:
	default:
	}
	return nil
}

// RecvMsg sends all of the file when it has changed, and otherwise only what has been asked for since. The client ignores
// what it does not want.
func (s *fileStream) RecvMsg(m any) error {
	out, ok := m.(*discoveryv3.DeltaDiscoveryResponse)
	if !ok {
		return errors.ErrUnsupported
	}
	if err := s.wait(); err != nil {
		return err
	}
	s.mu.Lock()
	typeURL, added := s.typeURL, s.added
	s.added = map[string]bool{}
	select {
	case <-s.asked:
	default:
	}
	s.mu.Unlock()

	previous := s.loaded
	s.loaded = s.stamp()
	whole := !s.fresh || !s.loaded.equal(previous) || added["*"]
	delete(added, "*")
	version, resources, err := s.read(typeURL)
	if s.fresh = err == nil; err != nil {
		maps.Copy(s.sent, added) // to be listed as removed, if they are not in the file once it is mended
		return &xdswire.SourceError{Err: err}
	}
	out.TypeUrl, out.SystemVersionInfo = typeURL, version
	present := make(map[string]bool, len(resources))
	for _, res := range resources {
		if present[res.GetName()] = true; whole || added[res.GetName()] {
			out.Resources = append(out.Resources, res)
		}
	}
	maps.Copy(s.sent, added)
	out.RemovedResources = slices.DeleteFunc(slices.Sorted(maps.Keys(s.sent)), func(name string) bool { return present[name] })
	s.sent = present
	return nil
}

// wait returns when there is a request to answer, or the file has changed and settled.
func (s *fileStream) wait() error {
	interval := max(cmp.Or(s.interval, pollInterval), minPollInterval)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	if !s.subscribed() {
		timer.Stop()
	}
	for last := s.loaded; ; {
		select {
		case <-s.ctx.Done():
			return s.ctx.Err()
		case <-s.asked:
			return nil
		case <-timer.C:
		}
		switch now := s.stamp(); {
		case now.equal(s.loaded):
			last = now
			timer.Reset(interval)
		case now.equal(last):
			return nil
		default:
			last = now
			timer.Reset(settleTime)
		}
	}
}

func (s *fileStream) subscribed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.typeURL != ""
}
