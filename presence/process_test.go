package presence_test

import (
	"context"
	"crypto/rand"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/boltstore"
	"github.com/hearth/hearth/presence/etcdstore"
	"github.com/hearth/hearth/presence/internal/testrig"
	"github.com/hearth/hearth/presence/pgstore"
)

// instanceEnv holds a spec, and turns the test binary into a control plane.
const instanceEnv = "HEARTH_PRESENCE_TEST_INSTANCE"

// spec says where an instance keeps presence: in File, Postgres or Etcd.
type spec struct {
	Name                 string
	File, Postgres, Etcd string
	Prefix               string
	Lease                time.Duration
	// Global is the address of the instance that this one exports to, as the zone "east".
	Global string
}

// apart returns s with a prefix that no other test has.
func (s spec) apart() spec {
	s.Prefix = "p" + strings.ToLower(rand.Text())
	return s
}

type closableStore interface {
	presence.Store
	io.Closer
}

func (s spec) open() (closableStore, error) {
	switch {
	case s.File != "":
		return boltstore.Open(s.File)
	case s.Postgres != "":
		return pgstore.Open(context.Background(), s.Postgres, pgstore.Options{Prefix: s.Prefix, Lease: s.Lease})
	}
	return etcdstore.Open(clientv3.Config{Endpoints: strings.Split(s.Etcd, ",")}, etcdstore.Options{Prefix: s.Prefix, Lease: s.Lease})
}

// track starts an instance within the test's own process.
func (s spec) track(t testing.TB) *presence.Tracker {
	t.Helper()
	store, err := s.open()
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return track(t, store, presence.Options{})
}

// exportTo sends a zone's nodes over TCP, with no keepalive.
func exportTo(tracker *presence.Tracker, address string) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer conn.Close()
	out := gob.NewEncoder(conn)
	_ = tracker.Export(context.Background(), func(message []byte) error { return out.Encode(message) })
}

func importFrom(tracker *presence.Tracker, l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			in := gob.NewDecoder(conn)
			_ = tracker.Import(presence.Zone{Name: "east"}, func() (message []byte, err error) {
				err = in.Decode(&message)
				return message, err
			})
		}()
	}
}

// runInstance prints its three addresses, and serves until it is killed.
func runInstance(encoded string) error {
	var s spec
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		return err
	}
	store, err := s.open()
	if err != nil {
		return err
	}
	tracker, err := presence.New(store, presence.Options{Instance: s.Name, Describe: describe, Logger: slog.With("instance", s.Name)})
	if err != nil {
		return err
	}
	var listeners [3]net.Listener
	for i := range listeners {
		if listeners[i], err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return err
		}
	}
	fmt.Println(listeners[0].Addr(), listeners[1].Addr(), listeners[2].Addr())
	go importFrom(tracker, listeners[2])
	if s.Global != "" {
		go exportTo(tracker, s.Global)
	}
	go func() { _ = http.Serve(listeners[1], tracker.Handler()) }()
	return newControlPlane(tracker.Callbacks(nil), presence.ServerOptions(presence.Keepalive{})...).Serve(listeners[0])
}

// instance is a control plane in a process of its own.
type instance struct {
	t                *testing.T
	cmd              *exec.Cmd
	xds, http, zones string
	kill             func() // sends SIGKILL, and waits
}

func (s spec) start(t *testing.T, name string) *instance {
	t.Helper()
	s.Name = name
	encoded, err := json.Marshal(s)
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), instanceEnv+"="+string(encoded), "GORACE=halt_on_error=1")
	cmd.Stderr, cmd.SysProcAttr = t.Output(), testrig.DieWithParent()
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	in := &instance{t: t, cmd: cmd, kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			t.Errorf("instance %s exited by itself: %v", name, err)
		}
	})}
	t.Cleanup(in.kill)
	_, err = fmt.Fscanln(stdout, &in.xds, &in.http, &in.zones)
	must(t, err)
	return in
}

// pause returns once every thread has stopped, which on a busy machine is well
// after the signal is sent.
func (in *instance) pause() {
	in.t.Helper()
	must(in.t, in.cmd.Process.Signal(syscall.SIGSTOP))
	for {
		if _, err := syscall.Wait4(in.cmd.Process.Pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			must(in.t, err)
			return
		}
	}
}

func (in *instance) resume() { must(in.t, in.cmd.Process.Signal(syscall.SIGCONT)) }

func (in *instance) list() (l listing) {
	in.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	resp, err := client.Get("http://" + in.http)
	must(in.t, err)
	defer resp.Body.Close()
	must(in.t, json.NewDecoder(resp.Body).Decode(&l))
	return l
}

// kinds are those of Kuma. Each test has a node of each, named after its kind.
var kinds = []string{"Dataplane", "Zone", "ZoneIngress"}

// connect connects a node of each kind, checks that each is served, and returns
// what makes them die.
func (in *instance) connect() func() {
	in.t.Helper()
	cc := dial(in.t, in.xds)
	for _, kind := range kinds {
		stream, resp, err := subscribe(in.t.Context(), cc, newNode(kind, kind, ""))
		must(in.t, err)
		must(in.t, stream.Send(ack(resp)))
	}
	return func() { must(in.t, cc.Close()) }
}

// await waits until the node of each kind has this status and history.
func (in *instance) await(status presence.Status, subscriptions ...string) {
	in.t.Helper()
	var want []string
	for _, kind := range kinds {
		want = append(want, fmt.Sprint(kind, " ", kind, " ", status, " ", subscriptions))
	}
	testrig.Eventually(in.t, func() string {
		var got []string
		for _, n := range in.list().Nodes {
			got = append(got, fmt.Sprint(n.ID, " ", n.Kind, " ", n.Status, " ", history(n)))
		}
		return cmp.Diff(want, got)
	})
}

// awaitStatus is await for any history.
func (in *instance) awaitStatus(status presence.Status) {
	in.t.Helper()
	want := statuses{}
	for _, kind := range kinds {
		want[kind] = status
	}
	testrig.Eventually(in.t, func() string { return cmp.Diff(want, statusesOf(in.list().Nodes)) })
}

// neverOnlineAfter waits until every node is offline, and fails if a request
// sent after the deadline finds one online. Slow requests cannot make this fail.
func (in *instance) neverOnlineAfter(deadline time.Time) {
	in.t.Helper()
	testrig.Eventually(in.t, func() (problem string) {
		late := time.Since(deadline)
		l := in.list()
		for _, n := range l.Nodes {
			if n.Status == online && late > 0 {
				in.t.Fatalf("%s is still online %v after the bound", n.ID, late)
			}
			if n.Status != offline {
				problem = fmt.Sprint(n.ID, " is ", n.Status)
			}
		}
		if len(l.Nodes) == 0 {
			problem = "no nodes: " + l.Error
		}
		return problem
	})
}
