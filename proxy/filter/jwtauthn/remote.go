package jwtauthn

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/backoff"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/internal/callout"
	"github.com/hearth/hearth/proxy/internal/route"
	"github.com/hearth/hearth/upstream"
)

const (
	refreshLead    = 5 * time.Second  // how long before it expires a key set is fetched in the background
	clusterWait    = 5 * time.Second  // how long the first such fetch waits for its cluster
	maxWarming     = 15 * time.Second // how long a listener waits for that fetch
	defaultTimeout = 15 * time.Second
)

// remoteKey says which providers can share a [remote]. So a listener's next version has the keys of the last.
type remoteKey struct {
	cluster           *upstream.Cluster // which also tells servers apart
	config            string
	succeeded, failed *atomic.Uint64
}

// remote is a key set that is fetched. One fetch is under way at a time, and a request that needs it waits for that one.
type remote struct {
	client            callout.Client
	url               *url.URL
	lifetime, pause   time.Duration // of a key set, and after a failure
	succeeded, failed *atomic.Uint64
	log               *callout.FailureLog

	current atomic.Pointer[fetched]
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	warm    context.Context // ends with the first fetch in the background, or when that has taken too long

	mu        sync.Mutex
	underWay  chan struct{} // closed when the fetch ends; nil if there is none
	notBefore time.Time
}

type fetched struct {
	keys    *keySet
	expires time.Time
}

// newRemote reads cfg, at which the report stands.
func (d *definition) newRemote(ctx *filter.Context, cfg *jwtv3.RemoteJwks, counters *counters, r config.Report) *remote {
	uri, async := cfg.GetHttpUri(), cfg.GetAsyncFetch()
	location, err := url.Parse(uri.GetUri())
	if err != nil || location.Host == "" || location.Scheme != "http" && location.Scheme != "https" {
		r.Invalid("http_uri.uri", "is not an http or https URL")
		return nil
	}
	own := &remote{
		client: callout.Client{
			Cluster: ctx.Cluster(uri.GetCluster()), Limit: maxKeySet,
			Timeout: r.Duration("http_uri.timeout", uri.GetTimeout(), 0),
			Retry:   route.NewCallRetryPolicy(cfg.GetRetryPolicy(), "5xx,gateway-error,connect-failure,reset", r.At("retry_policy")),
		},
		url: location, succeeded: counters.fetched, failed: counters.fetchFailed,
		lifetime: r.Duration("cache_duration", cfg.GetCacheDuration(), 10*time.Minute),
		pause:    r.Duration("async_fetch.failed_refetch_duration", async.GetFailedRefetchDuration(), time.Second),
		log:      callout.NewFailureLog(ctx.Logger.With(slog.String("cluster", uri.GetCluster())), "a key set cannot be fetched"),
	}
	if own.client.Timeout == 0 {
		own.client.Timeout = defaultTimeout
	}
	if ctx.Validating {
		return own
	}
	wire, _ := proto.MarshalOptions{Deterministic: true}.Marshal(cfg) // it was decoded just now
	shared, release := d.remotes.Acquire(remoteKey{own.client.Cluster, string(wire), own.succeeded, own.failed}, func() (*remote, func()) {
		own.start(async != nil)
		return own, own.stop
	})
	ctx.OnClose(release)
	if async != nil && !async.GetFastListener() && shared.warm.Err() == nil {
		done := ctx.Await("key set from "+location.Host+location.Path, maxWarming+time.Second)
		stop := context.AfterFunc(shared.warm, done)
		ctx.OnClose(func() { stop() })
	}
	return shared
}

func (rm *remote) start(background bool) {
	rm.ctx, rm.cancel = context.WithCancel(context.Background())
	if background {
		var warmed context.CancelFunc
		rm.warm, warmed = context.WithTimeout(rm.ctx, maxWarming)
		rm.running.Go(func() { rm.refresh(warmed) })
	}
}

func (rm *remote) stop() {
	rm.cancel()
	rm.running.Wait()
}

// refresh keeps the key set fresh, so that no request has to wait.
func (rm *remote) refresh(warmed func()) {
	defer warmed()
	rm.awaitCluster()
	for {
		before := rm.current.Load()
		<-rm.fetch(true)
		warmed()
		wait := rm.pause
		if rm.current.Load() != before {
			wait = max(rm.lifetime-refreshLead, rm.lifetime/2)
		}
		if !backoff.Sleep(rm.ctx, max(wait, 10*time.Millisecond)) {
			return
		}
	}
}

// awaitCluster gives the cluster time to warm, since a listener may be built before it.
func (rm *remote) awaitCluster() {
	ctx, cancel := context.WithTimeout(rm.ctx, clusterWait)
	defer cancel()
	_ = rm.client.Cluster.Wait(ctx) // the fetch reports a cluster that is missing
}

// keys returns the key set, or nil if none can be had.
func (rm *remote) keys(ctx context.Context) *keySet {
	stale := rm.current.Load()
	if stale != nil && time.Now().Before(stale.expires) {
		return stale.keys
	}
	done := rm.fetch(false)
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	if latest := rm.current.Load(); latest != stale {
		return latest.keys
	}
	return nil
}

// fetch joins the fetch that is under way, or starts one. Unless it is forced it returns nil just after a failure, so
// that clients cannot make the proxy flood a server that is in trouble.
func (rm *remote) fetch(forced bool) <-chan struct{} {
	rm.mu.Lock()
	defer rm.mu.Unlock()
	if rm.underWay == nil && (forced || !time.Now().Before(rm.notBefore)) {
		rm.underWay = make(chan struct{})
		rm.running.Go(func() { rm.finish(rm.download()) })
	}
	return rm.underWay
}

func (rm *remote) download() (*keySet, error) {
	req := &http.Request{Method: http.MethodGet, URL: rm.url, Host: rm.url.Host, Header: http.Header{"User-Agent": {"Go-browser"}}}
	resp, err := rm.client.Do(rm.ctx, req, nil)
	switch {
	case err != nil:
		return nil, err
	case resp.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("the server answered with status %d", resp.StatusCode)
	case resp.Cut != nil:
		return nil, fmt.Errorf("the key set is not whole: %w", resp.Cut)
	}
	keys, err := parseKeySet(resp.Data)
	if err != nil {
		return nil, fmt.Errorf("the answer %w", err)
	}
	return keys, nil
}

func (rm *remote) finish(keys *keySet, err error) {
	rm.mu.Lock()
	defer rm.mu.Unlock()
	switch {
	case err == nil:
		rm.succeeded.Add(1)
		rm.current.Store(&fetched{keys, time.Now().Add(rm.lifetime)})
	case rm.ctx.Err() == nil:
		rm.failed.Add(1)
		rm.log.Note(err)
		rm.notBefore = time.Now().Add(rm.pause)
	}
	close(rm.underWay)
	rm.underWay = nil
}
