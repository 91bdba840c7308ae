package xds_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hearth/hearth/xds"
)

// sampleCache returns a copy of the checked-in cache, in which the node "node" holds the clusters a=1 and b=1, and the
// assignment a=1.
func sampleCache(t *testing.T, edit func([]byte) []byte) string {
	path, data := filepath.Join(t.TempDir(), "cache"), must(os.ReadFile("testdata/v1.cache"))
	if edit != nil {
		data = edit(data)
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// offline starts a client whose control plane is down.
func offline(t *testing.T, delta bool, opts xds.Options) (*plane, *xds.Client) {
	p := newPlane(t, delta)
	p.SetDown(true)
	return p, p.client(opts)
}

func TestCacheServesAndReconciles(t *testing.T) {
	both(t, func(t *testing.T, unused *plane) {
		p, c := offline(t, unused.delta, xds.Options{CacheFile: sampleCache(t, nil)})
		clusters := watch(t, c, cds, rawOptions{Wildcard: true})
		clusters.saw("first a=1 b=1")
		hosts := watch(t, c, eds, rawOptions{})
		hosts.Subscribe("a", "unknown")
		hosts.saw("first a=1")
		watch(t, c, lds, rawOptions{Wildcard: true}).saw()
		equal(t, "from the cache", c.Status().FromCache, true)
		contains(t, p.logged(), "serving from the xDS cache")

		p.SetDown(false)
		pass(time.Minute)
		if first := p.heard()[0]; p.delta {
			equal(t, "claims", first.Held, versions{"a": "", "b": ""})
		} else {
			equal(t, "the version", first.Version, "")
		}
		p.send(cds, "a=1", "-b")
		p.send(eds, "a=2")
		clusters.saw("-b a")
		hosts.saw("a=2")
		equal(t, "from the cache", c.Status().FromCache, false)
	})
}

func TestCacheServesOnlyAfterSilence(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{CacheFile: sampleCache(t, nil)})
		pass(time.Minute) // nothing has been asked, so this is no silence
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		pass(time.Second)
		w.saw()
		pass(2 * time.Second)
		w.saw("first a=1 b=1")
		if p.delta {
			equal(t, "claims", p.last().Held, versions{"a": "", "b": ""})
		}
	})
}

func TestCacheKeepsTheLastAccepted(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		const key = "-----BEGIN PRIVATE KEY-----"
		path := sampleCache(t, nil)
		c := p.client(xds.Options{CacheFile: path})
		clusters := watch(t, c, cds, rawOptions{Wildcard: true})
		watch(t, c, resource.SecretType, rawOptions{Names: list{"s"}})

		inline := res(cds, "inline")
		inline.Resource.Value = must(proto.Marshal(&clusterv3.Cluster{Name: "inline", TransportSocket: &corev3.TransportSocket{
			ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: must(anypb.New(&tlsv3.UpstreamTlsContext{
				CommonTlsContext: &tlsv3.CommonTlsContext{TlsCertificates: []*tlsv3.TlsCertificate{{
					PrivateKey: &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: key}},
				}}},
			}))},
		}}))
		mortal := res(cds, "mortal=1")
		mortal.Ttl = durationpb.New(time.Hour)
		p.send(cds, "x=1", "y=1")
		p.push(cds, list{"y"}, res(cds, "x=bad"), res(cds, "z=1"), inline, mortal)
		p.send(resource.SecretType, "s="+key)
		equal(t, "inline is in use", len(clusters.holds()), 4)
		pass(2 * time.Second)
		equal(t, "the file has the key", bytes.Contains(must(os.ReadFile(path)), []byte(key)), false)
		contains(t, p.logged(), "are not cached", "first=inline")
		equal(t, "files", len(must(os.ReadDir(filepath.Dir(path)))), 1)

		_, next := offline(t, p.delta, xds.Options{CacheFile: path})
		watch(t, next, cds, rawOptions{Wildcard: true}).saw("incomplete x=1 z=1")
		watch(t, next, eds, rawOptions{Names: list{"a"}}).saw("first a=1") // was not asked for in time, and is kept
	})
}

func TestCacheSurvivesShutdown(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		path := filepath.Join(t.TempDir(), "new", "cache")
		c := p.client(xds.Options{CacheFile: path})
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		watch(t, c, lds, rawOptions{Wildcard: true})
		p.send(cds, "x=1")
		p.send(lds)
		w.Cancel()
		c.Close()
		_, next := offline(t, p.delta, xds.Options{CacheFile: path})
		watch(t, next, cds, rawOptions{Wildcard: true}).saw("first x=1")
		watch(t, next, lds, rawOptions{Wildcard: true}).saw("first")
	})
}

func TestUnusableCache(t *testing.T) {
	for name, edit := range map[string]func([]byte) []byte{
		"truncated": func(b []byte) []byte { return b[:len(b)/2] },
		"flipped":   func(b []byte) []byte { b[len(b)-6] ^= 1; return b },
		"empty":     func([]byte) []byte { return nil },
		"another":   nil,
	} {
		variant(t, true, func(t *testing.T, _ *plane) {
			opts, want := xds.Options{CacheFile: sampleCache(t, edit)}, "set aside"
			if edit == nil {
				opts.Node, want = &corev3.Node{Id: name}, "from another node"
			}
			p, c := offline(t, true, opts)
			watch(t, c, cds, rawOptions{Wildcard: true}).saw()
			contains(t, p.logged(), want)
			_, err := os.Stat(opts.CacheFile + ".damaged")
			equal(t, name+" is set aside", err == nil, edit != nil)
		})
	}
}

func TestCacheGoesBackAfterALateRejection(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		path := filepath.Join(t.TempDir(), "cache")
		c := p.client(xds.Options{CacheFile: path})
		w := watch(t, c, lds, rawOptions{Wildcard: true})
		p.send(lds, "a=1", "b=1")
		for range 2 { // a server may send it again
			p.send(lds, "a=2", "b=2", "new=1")
			w.Reject("a", errors.New("port in use"))
			w.Reject("a", errors.New("port in use"))
			w.Reject("new", errors.New("port in use"))
		}
		w.during(func() error { w.Reject("b", errors.New("port in use")); return nil })
		p.send(lds, "a=1", "b=3")
		w.during(nil)
		p.send(lds, "a=2", "b=bad")
		w.Reject("a", errors.New("port in use"))
		c.Close()
		_, next := offline(t, p.delta, xds.Options{CacheFile: path})
		want := "first a=1 b=2"
		if p.delta { // in which new has not been removed. With no accepted version, the rejected one stands for it.
			want += " new=1"
		}
		watch(t, next, lds, rawOptions{Wildcard: true}).saw(want)
	})
}

func TestCacheKeepsWhatEveryWatchAccepted(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		path := filepath.Join(t.TempDir(), "cache")
		c := p.client(xds.Options{CacheFile: path})
		must(xds.WatchRaw(c, cds, rawOptions{Wildcard: true}, func(xds.Update[[]byte]) error { return nil }))
		watch(t, c, cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1", "b=1")
		p.send(cds, "a=bad", "b=2")
		c.Close()
		_, next := offline(t, p.delta, xds.Options{CacheFile: path})
		watch(t, next, cds, rawOptions{Wildcard: true}).saw("first a=1 b=2")
	})
}

func TestIncompleteCacheNeverPassesForWhole(t *testing.T) {
	mortal := func(typ string) *discoveryv3.Resource {
		r := res(typ, "x=1")
		r.Ttl = durationpb.New(time.Hour)
		return r
	}
	keyed := func(typ string) *discoveryv3.Resource { return res(typ, "x=-----BEGIN PRIVATE KEY-----") }
	for _, uncached := range []func(string) *discoveryv3.Resource{mortal, keyed} {
		both(t, func(t *testing.T, p *plane) {
			path := filepath.Join(t.TempDir(), "cache")
			c := p.client(xds.Options{CacheFile: path})
			for _, typ := range []string{cds, lds} {
				watch(t, c, typ, rawOptions{Wildcard: true})
				p.push(typ, nil, res(typ, "a=1"), res(typ, "b=1"), uncached(typ))
			}
			c.Close()

			p, c = offline(t, p.delta, xds.Options{CacheFile: path})
			clusters, listeners := watch(t, c, cds, rawOptions{Wildcard: true}), watch(t, c, lds, rawOptions{Wildcard: true})
			pass(time.Minute)
			clusters.saw("incomplete a=1 b=1")
			listeners.saw()
			equal(t, "synced", []bool{clusters.isSynced(), listeners.isSynced()}, []bool{false, false})
			contains(t, p.logged(), "lacks some resources")

			p.SetDown(false)
			pass(time.Minute)
			p.send(cds, "a=1", "-b")
			clusters.saw("first -b a")
			equal(t, "synced", clusters.isSynced(), true)
		})
	}
}

func TestCacheThatCannotBeWrittenIsRemoved(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		sample := sampleCache(t, nil)
		path := filepath.Join(filepath.Dir(sample), strings.Repeat("x", 250)) // too long for a temporary file's name
		if err := os.Rename(sample, path); err != nil {
			t.Fatal(err)
		}
		watch(t, p.client(xds.Options{CacheFile: path}), cds, rawOptions{Wildcard: true})
		p.send(cds, "a=1")
		pass(time.Second)
		contains(t, p.logged(), "cannot be written")
		_, next := offline(t, true, xds.Options{CacheFile: path})
		watch(t, next, cds, rawOptions{Wildcard: true}).saw()
	})
}

func TestCacheRevivesNothing(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		path := sampleCache(t, nil)
		c := p.client(xds.Options{CacheFile: path})
		hosts, clusters := watch(t, c, eds, rawOptions{Names: list{"a"}}), watch(t, c, cds, rawOptions{Wildcard: true})
		p.send(eds, "a=2")
		hosts.Unsubscribe("a") // which must not uncover the version from the file
		p.send(cds, "a=1", "b=1")
		clusters.during(func() error { return errors.New("busy") })
		p.send(cds, "-b")
		c.Close()
		_, next := offline(t, true, xds.Options{CacheFile: path})
		watch(t, next, eds, rawOptions{Names: list{"a"}}).saw("first a=2")
		watch(t, next, cds, rawOptions{Wildcard: true}).saw("first a=1")
	})
}

// A listener that is NACKed, and serves with a part closed, must not come back as the open one before it.
func TestCacheKeepsWhatWasAppliedThoughRejected(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		path := filepath.Join(t.TempDir(), "cache")
		w := watch(t, p.client(xds.Options{CacheFile: path}), lds, rawOptions{Wildcard: true})
		closed := func(name string) error {
			return &xds.ResourceError{Name: name, Err: errors.New("closed"), Applied: true}
		}
		p.send(lds, "now=open", "during=open", "later=open")
		pass(time.Second)
		w.during(func() error { w.Reject("during", closed("during")); return closed("now") })
		p.send(lds, "now=closed", "during=closed", "later=closed")
		w.during(nil)
		w.Reject("later", closed("later"))
		w.Reject("now", &xds.ResourceError{Name: "now", Final: true})
		p.send(lds, "now=bad", "during=bad", "later=bad")
		_, next := offline(t, p.delta, xds.Options{CacheFile: path}) // as after a crash, with no time for a delayed write
		watch(t, next, lds, rawOptions{Wildcard: true}).saw("first during=closed later=closed now=closed")
	})
}

func TestCacheTakesWhatSupersedes(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		path := filepath.Join(t.TempDir(), "cache")
		w := watch(t, p.client(xds.Options{CacheFile: path}), lds, rawOptions{Wildcard: true})
		busy := func(name string) error { return &xds.ResourceError{Name: name, Err: errors.New("the port is in use")} }
		p.send(lds, "during=open", "later=open", "other=open")
		pass(time.Second)
		w.during(func() error { w.Supersede("during"); return errors.Join(busy("during"), busy("later"), busy("other")) })
		p.send(lds, "during=guarded", "later=guarded", "other=new")
		w.Supersede("later")
		pass(10 * time.Second) // further offers change nothing
		_, next := offline(t, p.delta, xds.Options{CacheFile: path})
		watch(t, next, lds, rawOptions{Wildcard: true}).saw("first during=guarded later=guarded other=open")
	})
}

// A collection that lacks a member, or has one that has gone, would pass for the control plane's answer.
func TestCacheHoldsACollectionWholeOrNotAtAll(t *testing.T) {
	const whole, partial = "xdstp://cp/envoy.config.cluster.v3.Cluster/whole/", "xdstp://cp/envoy.config.cluster.v3.Cluster/partial/"
	variant(t, true, func(t *testing.T, p *plane) {
		opts, globs := xds.Options{CacheFile: filepath.Join(t.TempDir(), "cache")}, rawOptions{Names: list{whole + "*", partial + "*"}}
		c := p.client(opts)
		watch(t, c, cds, globs)
		leased := res(cds, partial+"b=1")
		leased.Ttl = durationpb.New(time.Hour)
		p.push(cds, nil, res(cds, whole+"a=1"), res(cds, whole+"b=1"), res(cds, partial+"a=1"), leased)
		c.Close()

		c = p.client(opts)
		watch(t, c, cds, globs)
		p.send(cds, whole+"a=2")
		c.Close()

		_, c = offline(t, true, opts)
		watch(t, c, cds, globs).saw("first " + whole + "a=2")
	})
}

func TestCacheDropsGuardsThatMayHaveChanged(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		path := sampleCache(t, nil)
		c := p.client(xds.Options{CacheFile: path, MaxResponseSize: 1 << 16})
		watch(t, c, lds, rawOptions{Wildcard: true})
		p.send(lds, "a=2")
		p.send(lds, "a="+strings.Repeat("x", 1<<16))
		c.Close()

		_, c = offline(t, p.delta, xds.Options{CacheFile: path})
		watch(t, c, lds, rawOptions{Wildcard: true}).saw()
		watch(t, c, eds, rawOptions{Names: []string{"a"}}).saw("first a=1")
	})
}
