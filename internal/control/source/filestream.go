package source

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/xdstp"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/xds"
)

const (
	pollInterval    = 250 * time.Millisecond
	minPollInterval = 10 * time.Millisecond
	// settleTime is how long a changed file must stay as it is before it is read.
	settleTime = 50 * time.Millisecond
	// removalSettleTime is that time for a write in place that drops a resource. The writer may be about to append it, or
	// be one that the system does not report.
	removalSettleTime = 2 * time.Second
	// slowWriteTime is how long a file may be held by its writer before the log says so.
	slowWriteTime = 5 * time.Second
)

// fileTransport answers the delta requests for one type from a file.
//
// It polls. Unlike notifications, that sees renames, writes in place, swapped links and replaced directories alike, on any
// file system.
type fileTransport struct {
	file
	typ     *xdstype.Type
	writers *writers
	log     *slog.Logger
}

func (t fileTransport) Open(ctx context.Context) (xds.Stream, error) {
	return &fileStream{fileTransport: t, ctx: ctx, asked: make(chan struct{}, 1), sent: map[string]bool{}}, nil
}

type fileStream struct {
	fileTransport
	ctx   context.Context
	asked chan struct{} // wakes Recv

	mu    sync.Mutex // guards what Send passes to Recv
	begun bool
	added []string // subscribed to or claimed

	// The rest belongs to Recv.
	subscribed bool
	unanswered map[string]bool // nil unless a request waits for its answer
	seen       stamp           // at the last poll
	changed    time.Time       // when that last differed; zero at first, so that the file is read at once
	settle     time.Duration   // how long it must stay
	warned     bool            // of a slow write
	loaded     stamp           // when the file was last read
	fresh      bool            // its contents have been sent
	sent       map[string]bool // the names that the client may hold or wait for
}

func (s *fileStream) Send(m proto.Message) error {
	req, ok := m.(*discoveryv3.DeltaDiscoveryRequest)
	if !ok {
		return errors.ErrUnsupported
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.begun && len(req.GetResourceNamesSubscribe()) == 0 {
		return nil
	}
	s.begun = true
	s.added = slices.AppendSeq(append(s.added, req.GetResourceNamesSubscribe()...), maps.Keys(req.GetInitialResourceVersions()))
	select {
	case s.asked <- struct{}{}:
	default:
	}
	return nil
}

// Recv returns when there is a request to answer or the file has changed, and the file is not being written.
func (s *fileStream) Recv() ([][]byte, error) {
	for wait := s.pollInterval(); ; {
		if err := s.sleep(wait); err != nil {
			return nil, err
		}
		wait = s.untilReadable()
		if wait > 0 {
			continue
		}
		c, err := s.read(s.typ)
		if !s.stamp().equal(s.seen) {
			continue
		}
		if err == nil && s.settle < removalSettleTime && s.dropsInPlace(c) {
			s.settle = removalSettleTime
			continue
		}
		return s.answer(c, err)
	}
}

func (s *fileStream) pollInterval() time.Duration {
	return max(cmp.Or(s.interval, pollInterval), minPollInterval)
}

// sleep waits for d or a request. Until the first request it waits only for that.
func (s *fileStream) sleep(d time.Duration) error {
	var passed <-chan time.Time
	if s.subscribed {
		passed = time.After(d)
	}
	select {
	case <-s.ctx.Done():
		return s.ctx.Err()
	case <-passed:
		return nil
	case <-s.asked:
	}
	if !s.subscribed {
		s.subscribed, s.seen = true, s.stamp()
	}
	if s.unanswered == nil {
		s.unanswered = map[string]bool{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range s.added {
		s.unanswered[name] = true
	}
	s.added = nil
	return nil
}

// untilReadable returns how long to wait before looking again, or 0 if the file is to be read now.
func (s *fileStream) untilReadable() time.Duration {
	writing := s.writers.writing(s.path)
	if now := s.stamp(); !now.equal(s.seen) {
		s.seen, s.changed, s.settle, s.warned = now, time.Now(), settleTime, false
	}
	still := time.Since(s.changed)
	switch {
	case s.unanswered == nil && s.seen.equal(s.loaded):
		return s.pollInterval()
	case writing:
		if still > slowWriteTime && !s.warned {
			s.warned = true
			s.log.Warn("the file is still open for writing, and will be read once it is closed", "file", s.path)
		}
		return min(s.pollInterval(), pollInterval)
	}
	return max(0, s.settle-still)
}

// dropsInPlace says whether c removes something, and did not come by a rename.
func (s *fileStream) dropsInPlace(c *contents) bool {
	return !s.seen.equal(s.loaded) && !s.seen.replaces(s.loaded) && slices.ContainsFunc(slices.Collect(maps.Keys(s.sent)), c.lacks)
}

// answer sends all of the file when it has changed, and otherwise only what has been asked for since. The client ignores
// what it does not want.
func (s *fileStream) answer(c *contents, err error) ([][]byte, error) {
	asked := s.unanswered
	whole := !s.fresh || !s.seen.equal(s.loaded) || asked["*"]
	delete(asked, "*")
	maps.Copy(s.sent, asked)
	s.unanswered, s.loaded, s.fresh = nil, s.seen, err == nil
	if err != nil {
		return nil, unreadable(err)
	}
	due := func(name string) bool {
		return whole || name == "" || asked[name] || asked[xdstp.Collection(xdstp.Canonical(name))]
	}
	response := &discoveryv3.DeltaDiscoveryResponse{
		TypeUrl: s.typ.URL, SystemVersionInfo: c.version,
		Resources:      slices.DeleteFunc(c.resources, func(r *discoveryv3.Resource) bool { return !due(r.GetName()) }),
		ResourceErrors: slices.DeleteFunc(c.faults, func(e *discoveryv3.ResourceError) bool { return !due(e.GetResourceName().GetName()) }),
	}
	for _, name := range slices.Sorted(maps.Keys(s.sent)) {
		if c.lacks(name) {
			response.RemovedResources = append(response.RemovedResources, name)
			delete(s.sent, name)
		}
	}
	maps.Copy(s.sent, c.names)
	delete(s.sent, "")
	wire, err := proto.Marshal(response)
	if err != nil {
		return nil, &xds.SourceError{Err: err}
	}
	return [][]byte{wire}, nil
}
