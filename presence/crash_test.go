package presence_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/etcdtest"
	"github.com/hearth/hearth/presence/internal/pgtest"
	"github.com/hearth/hearth/presence/internal/testrig"
)

const (
	shortLease = 4 * time.Second
	// defaultBound is the promise that the default lease must keep.
	defaultBound = 10 * time.Second
)

// long marks a test that needs etcd, and waits for leases in real time.
func long(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it builds etcd, and waits for leases; run make test-long")
	}
	t.Parallel()
}

// sharedStores start a server, and return the spec of a store on it.
var sharedStores = map[string]func(*testing.T) spec{
	"etcd":     func(t *testing.T) spec { return spec{Etcd: etcdtest.Start(t).Endpoint} },
	"postgres": func(t *testing.T) spec { return spec{Postgres: pgtest.Start(t).DSN} },
}

// onSharedStores runs a test on each of them at once.
func onSharedStores(t *testing.T, test func(*testing.T, spec)) {
	tests := map[string]func(*testing.T){}
	for name, start := range sharedStores {
		tests[name] = func(t *testing.T) { test(t, start(t)) }
	}
	testrig.Together(t, tests)
}

func TestCrashesOnBolt(t *testing.T) {
	on := func(test func(*testing.T, spec, time.Duration)) func(*testing.T) {
		return func(t *testing.T) { test(t, spec{File: filepath.Join(t.TempDir(), "presence.db")}, 0) }
	}
	testrig.Together(t, map[string]func(*testing.T){
		"NodeMovesThenDies":           on(nodeMovesThenDies),
		"NodeDiesWhileInstanceIsDown": on(nodeDiesWhileInstanceIsDown),
		"PausedInstance":              on(pausedSoleInstance),
	})
}

func TestCrashes(t *testing.T) {
	long(t)
	onSharedStores(t, func(t *testing.T, shared spec) {
		// Tests that time the bound use the default lease.
		on := func(test func(*testing.T, spec, time.Duration)) func(*testing.T) {
			return func(t *testing.T) { test(t, shared.apart(), defaultBound) }
		}
		testrig.Together(t, map[string]func(*testing.T){
			"NodeMovesThenDies":           on(nodeMovesThenDies),
			"NodeDiesWhileInstanceIsDown": on(nodeDiesWhileInstanceIsDown),
			"InstanceNeverReturns":        on(instanceNeverReturns),
			"PausedReader":                on(pausedReader),
			"PausedInstance": func(t *testing.T) {
				s := shared.apart()
				s.Lease = shortLease
				pausedInstance(t, s)
			},
		})
	})
}

func TestStoreFaults(t *testing.T) {
	long(t)
	testrig.Together(t, map[string]func(*testing.T){
		"etcd/Restart": func(t *testing.T) {
			etcd := etcdtest.Start(t)
			storeRestarts(t, spec{Etcd: etcd.Endpoint, Lease: shortLease}, etcd)
		},
		"postgres/Restart": func(t *testing.T) {
			pg := pgtest.Start(t)
			storeRestarts(t, spec{Postgres: pg.DSN, Lease: shortLease}, pg)
		},
		"postgres/RestartBehindAPooler": func(t *testing.T) {
			pg := pgtest.Start(t)
			storeRestarts(t, spec{Postgres: pg.Pooler(t), Lease: shortLease}, pg)
		},
		"etcd/Restore": func(t *testing.T) {
			etcd := etcdtest.Start(t)
			storeIsRestored(t, spec{Etcd: etcd.Endpoint}, etcd)
		},
		"postgres/Restore": func(t *testing.T) {
			pg := pgtest.Start(t)
			storeIsRestored(t, spec{Postgres: pg.DSN}, pg)
		},
		"etcd/RenewsTheLeaseOfTheDead": etcdRenewsTheLeaseOfTheDead,
		"postgres/ClockIsSetBack":      postgresClockIsSetBack,
		"etcd/PauseAndWipe":            etcdPauseAndWipe,
		"etcd/MembersDie":              etcdMembersDie,
		"etcd/LongFreeze":              etcdLongFreeze,
	})
}

// server is the program behind a shared store.
type server interface {
	Kill()
	Restart()
	Backup() (restore func())
}

// Kuma's first case: no disconnect is ever written for the first subscription.
func nodeMovesThenDies(t *testing.T, s spec, bound time.Duration) {
	a := s.start(t, "a")
	a.connect()
	a.await(online, "a:")
	a.kill()
	deadline := time.Now().Add(bound)

	b := s.start(t, "b")
	die := b.connect()
	die()
	// From here on, only the first subscription could keep a node online.
	testrig.Eventually(t, func() string {
		nodes := b.list().Nodes
		if len(nodes) == 0 || slices.ContainsFunc(nodes, func(n presence.Node) bool { return !slices.Contains(history(n), "b:disconnected") }) {
			return fmt.Sprint("the second subscriptions have not ended: ", nodes)
		}
		return ""
	})
	b.neverOnlineAfter(deadline)
	b.await(offline, "a:instance_lost", "b:disconnected")

	b.connect()
	b.await(online, "a:instance_lost", "b:disconnected", "b:")
}

// Kuma's second case: the instance returns under its old name.
func nodeDiesWhileInstanceIsDown(t *testing.T, s spec, bound time.Duration) {
	a := s.start(t, "a")
	die := a.connect()
	a.await(online, "a:")
	a.kill()
	deadline := time.Now().Add(bound)
	die()

	a = s.start(t, "a")
	a.neverOnlineAfter(deadline)
	a.await(offline, "a:instance_lost")
	testrig.Eventually(t, func() string {
		for _, n := range a.list().Nodes {
			if n.Subscriptions[0].Ended.IsZero() {
				return "the loss is never dated"
			}
		}
		return ""
	})
}

func instanceNeverReturns(t *testing.T, s spec, bound time.Duration) {
	a, b := s.start(t, "a"), s.start(t, "b")
	a.connect()
	b.await(online, "a:")
	a.kill()
	died := time.Now()
	b.neverOnlineAfter(died.Add(bound))
	t.Logf("offline %v after SIGKILL", time.Since(died).Round(time.Millisecond))
	b.await(offline, "a:instance_lost")
}

// An instance that slept through another's death must not answer from memory.
func pausedReader(t *testing.T, s spec, bound time.Duration) {
	a, b := s.start(t, "a"), s.start(t, "b")
	a.connect()
	b.await(online, "a:")
	b.pause()
	a.kill()
	deadline := time.Now().Add(bound)
	time.Sleep(bound)
	b.resume()
	b.neverOnlineAfter(deadline)
}

func pausedInstance(t *testing.T, s spec) {
	a, b := s.start(t, "a"), s.start(t, "b")
	die := a.connect()
	b.await(online, "a:")
	a.pause()
	b.await(offline, "a:instance_lost")
	a.resume()
	b.await(online, "a:")
	a.await(online, "a:")

	// The nodes move during a second pause, and what a writes late undoes nothing.
	a.pause()
	die()
	b.connect()
	b.await(online, "a:instance_lost", "b:")
	a.resume()
	b.await(online, "a:disconnected", "b:")
}

func pausedSoleInstance(t *testing.T, s spec, _ time.Duration) {
	a := s.start(t, "a")
	die := a.connect()
	a.await(online, "a:")
	a.pause()
	die()
	a.resume()
	a.await(offline, "a:disconnected")
}

func storeRestarts(t *testing.T, s spec, store server) {
	a, b, c := s.start(t, "a"), s.start(t, "b"), s.start(t, "c")
	die := a.connect()
	b.await(online, "a:")
	c.connect()
	b.await(online, "a:", "c:")

	store.Kill()
	b.awaitStatus(unknown)
	c.kill()
	die()
	die = a.connect() // xDS is still served

	store.Restart()
	b.await(online, "a:disconnected", "c:instance_lost", "a:")
	die()
	b.await(offline, "a:disconnected", "c:instance_lost", "a:disconnected")
}

// A restart of etcd, like any election, starts every lease afresh. Neither an
// instance that saw it nor one that starts later may take that for a sign of life.
func etcdRenewsTheLeaseOfTheDead(t *testing.T) {
	etcd := etcdtest.Start(t)
	s := spec{Etcd: etcd.Endpoint, Lease: shortLease}
	a, b := s.start(t, "a"), s.start(t, "b")
	a.connect()
	b.await(online, "a:")
	etcd.Kill()
	a.kill()
	time.Sleep(shortLease)
	etcd.Restart()
	neverOnline(t, b, s.track(t))
}

// Once it runs again, etcd takes a while to notice what expired meanwhile.
func etcdLongFreeze(t *testing.T) {
	etcd := etcdtest.Start(t)
	s := spec{Etcd: etcd.Endpoint, Lease: shortLease}
	a, b := s.start(t, "a"), s.start(t, "b")
	a.connect()
	b.await(online, "a:")
	etcd.Signal(syscall.SIGSTOP)
	a.kill()
	time.Sleep(shortLease)
	late := s.track(t)
	etcd.Signal(syscall.SIGCONT)
	neverOnline(t, b, late)
}

// Moving the sessions' ends forward is what setting the clock back does.
func postgresClockIsSetBack(t *testing.T) {
	pg := pgtest.Start(t)
	s := spec{Postgres: pg.DSN, Lease: shortLease}
	a, b := s.start(t, "a"), s.start(t, "b")
	a.connect()
	b.await(online, "a:")
	a.kill()
	pg.SQL(t, "UPDATE hearth_presence_sessions SET expires = expires + interval '7 s'")
	time.Sleep(shortLease) // from the change, which a clock would not have made
	neverOnline(t, b, s.track(t))
}

// neverOnline waits until the nodes are offline, and fails if either finds one online first.
func neverOnline(t *testing.T, early *instance, late *presence.Tracker) {
	stop := watchFor(t, late, online)
	early.neverOnlineAfter(time.Now())
	stop()
}

func etcdPauseAndWipe(t *testing.T) {
	etcd := etcdtest.Start(t)
	s := spec{Etcd: etcd.Endpoint, Lease: shortLease}
	a, b := s.start(t, "a"), s.start(t, "b")
	a.connect()
	b.await(online, "a:")

	etcd.Signal(syscall.SIGSTOP) // connections stay open, and nothing answers
	b.awaitStatus(unknown)
	etcd.Signal(syscall.SIGCONT)
	b.await(online, "a:")

	etcd.Wipe()
	b.awaitStatus(unknown)
	etcd.Restart()
	b.await(online, "a:")
	s.start(t, "c").await(online, "a:")
}

// A backup holds the leases too, so it brings back subscriptions that have
// ended, under a session that is still renewed.
func storeIsRestored(t *testing.T, s spec, store server) {
	a := s.start(t, "a")
	die := a.connect()
	a.await(online, "a:")
	restore := store.Backup()
	die()
	a.await(offline, "a:disconnected")
	restore()
	b := s.start(t, "b")
	b.awaitStatus(offline)
	a.connect()
	b.awaitStatus(online)
}

func etcdMembersDie(t *testing.T) {
	members := etcdtest.StartCluster(t, 3)
	s := spec{Etcd: strings.Join([]string{members[0].Endpoint, members[1].Endpoint, members[2].Endpoint}, ",")}
	a, b := s.start(t, "a"), s.start(t, "b")
	die := a.connect()
	b.await(online, "a:")

	leader := leaderOf(t, members)
	members[leader].Kill()
	die()
	a.connect()
	b.await(online, "a:disconnected", "a:")

	// The member that is left still answers, but has no quorum.
	members[(leader+1)%3].Kill()
	a.kill()
	b.awaitStatus(unknown)
	members[leader].Restart()
	b.await(offline, "a:disconnected", "a:instance_lost")
}

func leaderOf(t *testing.T, members []*etcdtest.Server) (leader int) {
	testrig.Eventually(t, func() string {
		leader = slices.IndexFunc(members, (*etcdtest.Server).IsLeader)
		if leader < 0 {
			return "etcd has no leader"
		}
		return ""
	})
	return leader
}
