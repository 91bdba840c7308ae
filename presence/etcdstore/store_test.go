package etcdstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/internal/etcdtest"
	"github.com/hearth/hearth/presence/internal/testrig"
	"github.com/hearth/hearth/presence/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startEtcd(t *testing.T, flags ...string) *etcdtest.Server {
	t.Helper()
	if testing.Short() {
		t.Skip("it builds etcd; run make test-long")
	}
	return etcdtest.Start(t, flags...)
}

// long keeps sessions alive through a test that does not renew them.
const long = 5 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, etcd *etcdtest.Server, opts Options) *Store {
	t.Helper()
	s, err := Open(clientv3.Config{Endpoints: []string{etcd.Endpoint}}, opts)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// slowAnswers lets every other transaction land, and withholds its answer.
type slowAnswers struct {
	clientv3.KV
	count int
}

func (kv *slowAnswers) Txn(ctx context.Context) clientv3.Txn {
	kv.count++
	if kv.count%2 == 0 {
		return kv.KV.Txn(ctx)
	}
	return unanswered{kv.KV.Txn(ctx), ctx}
}

type unanswered struct {
	clientv3.Txn
	ctx context.Context
}

func (u unanswered) If(cs ...clientv3.Cmp) clientv3.Txn { return unanswered{u.Txn.If(cs...), u.ctx} }
func (u unanswered) Then(ops ...clientv3.Op) clientv3.Txn {
	return unanswered{u.Txn.Then(ops...), u.ctx}
}

func (u unanswered) Commit() (*clientv3.TxnResponse, error) {
	_, _ = u.Txn.Commit()
	<-u.ctx.Done()
	return nil, u.ctx.Err()
}

func TestOnEtcd(t *testing.T) {
	etcd := startEtcd(t)

	t.Run("Contract", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T, lease time.Duration) presence.Store {
			return open(t, etcd, Options{Prefix: t.Name(), Lease: lease})
		})
	})

	t.Run("CallsThatAreRepeatedTakeEffectOnce", func(t *testing.T) {
		s := open(t, etcd, Options{Prefix: "repeated", Lease: long})
		s.client.KV = &slowAnswers{KV: s.client.KV}
		session, err := s.Join(t.Context())
		must(t, err)
		must(t, s.Write(t.Context(), session.ID, []presence.Write{{Key: "a", Value: []byte("1")}}))
		all, err := s.client.Get(t.Context(), s.root, clientv3.WithPrefix())
		must(t, err)
		if len(all.Kvs) != 3 || all.Kvs[0].Version != 1 || all.Kvs[1].Version != 2 || all.Kvs[2].Version != 1 {
			t.Errorf("want one entry written once, one session that wrote once, and its term; the keys are %v", all.Kvs)
		}
	})

	t.Run("RenewalsWriteNothing", func(t *testing.T) {
		s := open(t, etcd, Options{Prefix: t.Name(), Lease: long})
		session, err := s.Join(t.Context())
		must(t, err)
		must(t, errors.Join(s.Renew(t.Context(), session.ID), s.Renew(t.Context(), session.ID)))
		all, err := s.client.Get(t.Context(), s.root, clientv3.WithPrefix())
		must(t, err)
		for _, kv := range all.Kvs {
			if kv.Version != 1 {
				t.Errorf("%s was written %d times", kv.Key, kv.Version)
			}
		}
	})

	t.Run("NewerFormatIsRefused", func(t *testing.T) {
		s := open(t, etcd, Options{Prefix: "newer"})
		put, err := s.client.Put(t.Context(), "newer/v2/entries/a", "1")
		must(t, err)
		_, err = s.Join(t.Context())
		for _, err := range []error{err, s.Watch(t.Context(), func(presence.Update) { t.Error("Watch gave an update") })} {
			if err == nil || !strings.Contains(err.Error(), "newer/ have format 2") {
				t.Errorf("got %v", err)
			}
		}
		all, err := s.client.Get(t.Context(), "newer/", clientv3.WithPrefix())
		must(t, err)
		if len(all.Kvs) != 1 || all.Kvs[0].ModRevision != put.Header.Revision {
			t.Errorf("the keys are now %v", all.Kvs)
		}

		// Another store's prefix may look like a format.
		_, err = open(t, etcd, Options{Prefix: "nested/v2", Lease: long}).Join(t.Context())
		must(t, err)
		_, err = open(t, etcd, Options{Prefix: "nested", Lease: long}).Join(t.Context())
		must(t, err)
	})

	// The sample's session has no lease here, so it must count as dead.
	t.Run("SampleOfFormat1", func(t *testing.T) {
		data, err := os.ReadFile("testdata/v1.json")
		must(t, err)
		var keys map[string]string
		must(t, json.Unmarshal(data, &keys))
		s := open(t, etcd, Options{})
		for key, value := range keys {
			_, err := s.client.Put(t.Context(), key, value)
			must(t, err)
		}
		testrig.CheckSample(t, s)
	})

	t.Run("LateTransactionDoesNothing", func(t *testing.T) {
		s := open(t, etcd, Options{Prefix: t.Name(), Lease: long})
		session, err := s.Join(t.Context())
		must(t, err)
		delayed := s.txns.Add(1)
		must(t, s.Write(t.Context(), session.ID, []presence.Write{{Key: "a", Value: []byte("ended")}}))
		if err := s.commit(t.Context(), s.session(session.ID), delayed, []presence.Write{{Key: "a", Value: []byte("open")}}); err == nil {
			t.Error("the late transaction succeeded")
		}
		got, err := s.client.Get(t.Context(), s.entries+"a")
		must(t, err)
		if value := string(got.Kvs[0].Value); value != "ended" {
			t.Errorf("the entry is %q", value)
		}
	})

	t.Run("OneSilentReadDoesNotLetTheStateExpire", func(t *testing.T) {
		var reads atomic.Int64
		var timedOut atomic.Bool
		silence := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			if r, ok := req.(*etcdserverpb.RangeRequest); !ok || !strings.HasSuffix(string(r.Key), "/sessions/") || reads.Add(1) != 1 { // all but the first poll
				return invoke(ctx, method, req, reply, cc, opts...)
			}
			<-ctx.Done()
			timedOut.Store(errors.Is(ctx.Err(), context.DeadlineExceeded))
			return ctx.Err()
		})
		s, err := Open(clientv3.Config{Endpoints: []string{etcd.Endpoint}, DialOptions: []grpc.DialOption{silence}}, Options{Prefix: t.Name(), Lease: 40 * time.Second})
		must(t, err)
		defer s.Close()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err = s.Watch(ctx, func(u presence.Update) {
			if !u.Reset {
				cancel()
			}
		})
		if !errors.Is(err, context.Canceled) || reads.Load() < 2 || timedOut.Load() {
			t.Errorf("Watch = %v after %d reads; waited for the silent one: %v", err, reads.Load(), timedOut.Load())
		}
	})

	t.Run("CallToASilentMemberIsRepeated", func(t *testing.T) {
		var calls atomic.Int64
		silence := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			if _, ok := req.(*etcdserverpb.TxnRequest); ok && calls.Add(1) == 1 {
				<-ctx.Done()
				return ctx.Err()
			}
			return invoke(ctx, method, req, reply, cc, opts...)
		})
		s, err := Open(clientv3.Config{Endpoints: []string{etcd.Endpoint}, DialOptions: []grpc.DialOption{silence}}, Options{Prefix: t.Name(), Lease: long})
		must(t, err)
		defer s.Close()
		session, err := s.Join(t.Context())
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		must(t, s.Write(ctx, session.ID, []presence.Write{{Key: "a", Value: []byte("1")}}))
	})
}

func TestRestoreEndsTheSessionsThatLostWrites(t *testing.T) {
	etcd := startEtcd(t)
	s := open(t, etcd, Options{Lease: long})
	var renewing, writing, idle presence.Session
	for _, session := range []*presence.Session{&renewing, &writing, &idle} {
		var err error
		*session, err = s.Join(t.Context())
		must(t, err)
	}
	eventually := func(want error, call func() error) { // the client has to reconnect first
		t.Helper()
		testrig.Eventually(t, func() string {
			if err := call(); !errors.Is(err, want) {
				return fmt.Sprintf("got %v, want %v", err, want)
			}
			return ""
		})
	}
	restore := etcd.Backup()
	eventually(nil, func() error { return s.Write(t.Context(), renewing.ID, nil) })
	must(t, s.Write(t.Context(), writing.ID, nil))
	restore()

	eventually(nil, func() error { return s.Renew(t.Context(), idle.ID) })
	if err := s.Renew(t.Context(), renewing.ID); !errors.Is(err, presence.ErrSessionLost) {
		t.Errorf("Renew = %v", err)
	}
	if err := s.Write(t.Context(), writing.ID, nil); !errors.Is(err, presence.ErrSessionLost) {
		t.Errorf("Write = %v", err)
	}
	left, err := s.client.Get(t.Context(), s.sessions, clientv3.WithPrefix())
	must(t, err)
	if len(left.Kvs) != 1 || string(left.Kvs[0].Key) != s.sessions+idle.ID {
		t.Errorf("the sessions are %v, want only %s", left.Kvs, idle.ID)
	}
}

func TestEtcdThatCannotKeepTheBoundIsRefused(t *testing.T) {
	etcd := startEtcd(t, "--election-timeout=1500") // its shortest lease is then 3 s
	_, err := open(t, etcd, Options{Lease: minLease}).Join(t.Context())
	if err == nil || !strings.Contains(err.Error(), "raise Lease") {
		t.Errorf("Join = %v", err)
	}
}

func TestLeaseCoversEveryDelay(t *testing.T) {
	if got, want := divide(defaultLease), (timing{lease: 10 * time.Second, ttl: 6 * time.Second, trust: 3 * time.Second}); got != want {
		t.Errorf("the default is divided as %+v, want %+v", got, want)
	}
	for lease := minLease; lease < time.Minute; lease += 70 * time.Millisecond {
		d := divide(lease)
		if d.ttl+expiryAllowance+d.trust > lease || d.ttl%time.Second != 0 || d.ttl < 2*time.Second || d.trust < time.Second {
			t.Errorf("%v is divided as %+v", lease, d)
		}
	}
	if _, err := Open(clientv3.Config{}, Options{Lease: minLease - 1}); err == nil || !strings.Contains(err.Error(), "at least 4s") {
		t.Errorf("Open with a short lease = %v", err)
	}
}

func TestWatchIsBelievedOnlyWhenItHasCaughtUp(t *testing.T) {
	p := poll{revision: 20, written: 10, sessions: map[string]clientv3.LeaseID{"a": 1}}
	for name, test := range map[string]struct {
		mirror mirror
		want   bool
	}{
		"only other keys changed": {mirror{revision: 10, sessions: map[string]liveSession{"a": {created: 1}}}, true},
		"ahead of the poll":       {mirror{revision: 25, sessions: map[string]liveSession{"b": {created: 25}}}, true},
		"missed a write":          {mirror{revision: 9, sessions: map[string]liveSession{"a": {created: 1}}}, false},
		"missed a session's end":  {mirror{revision: 10, sessions: map[string]liveSession{"a": {created: 1}, "b": {created: 2}}}, false},
		"from before a restore":   {mirror{revision: 30, sessions: map[string]liveSession{"a": {created: 1}, "b": {created: 2}}}, false},
	} {
		if got := test.mirror.reached(p); got != test.want {
			t.Errorf("%s: reached = %v", name, got)
		}
	}
}
