package config

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/internal/test/testnet"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/csds"
	"github.com/hearth/hearth/server/hds"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func encode(m proto.Message, text string) []byte {
	return must(proto.Marshal(must(m, protoyaml.Unmarshal("seed", []byte(text), m))))
}

// seeds returns the documents in one file of testdata/seeds.
func seeds(name string) []string {
	return strings.Split(string(must(os.ReadFile(filepath.Join("testdata", "seeds", name+".yaml")))), "\n---\n")
}

// panicWatch is a log that fails the test if the server recovers from a panic, which would otherwise pass for a rejection.
type panicWatch struct{ t *testing.T }

func (w panicWatch) Write(line []byte) (int, error) {
	if text := string(line); strings.Contains(text, "runtime error: ") || strings.Contains(text, "runtime/debug.Stack") {
		w.t.Errorf("a panic was recovered: %s", text)
	}
	return len(line), nil
}

func inMemory(t *testing.T, network *testnet.Network) server.Options {
	return server.Options{
		Logger: slog.New(slog.NewTextHandler(panicWatch{t}, nil)), Filters: proxy.Filters(proxy.Options{}), Dial: network.Dial, Bind: network.Bind,
		Services: []server.Service{hds.Service(), csds.Service()},
		Resolve: func(context.Context, string) ([]netip.Addr, time.Duration, error) {
			return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, 0, nil
		},
	}
}

func load(s sandbox, text string, allowUnknown bool) (*server.Bootstrap, error) {
	boot := &server.Bootstrap{AllowUnknownFields: allowUnknown}
	if err := boot.Merge("fuzz.yaml", []byte(text)); err != nil {
		return nil, err
	}
	s.confine(boot.Config.ProtoReflect())
	return boot, nil
}

// validate is server.Validate, which must leave the network alone.
func validate(t *testing.T, boot *server.Bootstrap) error {
	opts := inMemory(t, new(testnet.Network))
	touched := func(what string) error { t.Errorf("validation reached for %s", what); return errors.ErrUnsupported }
	opts.Dial = func(_ context.Context, _, address string) (net.Conn, error) { return nil, touched(address) }
	opts.Bind = func(_, address string) (lds.Socket, error) { return nil, touched(address) }
	opts.Resolve = func(_ context.Context, name string) ([]netip.Addr, time.Duration, error) {
		return nil, 0, touched(name)
	}
	_, err := server.Validate(boot, opts)
	return err
}

func TestBootstrapSeedsAreValid(t *testing.T) {
	s := newSandbox(t)
	for i, text := range seeds("bootstrap") {
		if err := validate(t, must(load(s, text, false))); err != nil {
			t.Errorf("seed %d: %v", i, err)
		}
	}
}

// FuzzBootstrap requires each fault to be placed in the file, Validate to agree with New, and a valid bootstrap to get
// through start-up within its start timeout and then close without leaving a goroutine.
func FuzzBootstrap(f *testing.F) {
	for _, text := range seeds("bootstrap") {
		f.Add(text, false)
	}
	for _, path := range must(filepath.Glob("../../examples/*/envoy.yaml")) {
		f.Add(string(must(os.ReadFile(path))), true)
	}
	s := newSandbox(f)
	f.Fuzz(func(t *testing.T, text string, allowUnknown bool) {
		boot, err := load(s, text, allowUnknown)
		if err != nil {
			if !strings.Contains(err.Error(), "fuzz.yaml") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		bubble.Test(t, func(t *testing.T) {
			invalid := validate(t, boot)
			if _, placed := errors.AsType[*server.FieldError](invalid); invalid != nil && (!placed || strings.Contains(invalid.Error(), "runtime error: ")) {
				t.Fatalf("not the fault of a field: %v", invalid)
			}
			opts := inMemory(t, new(testnet.Network))
			opts.StartTimeout = 20 * time.Millisecond
			srv, err := server.New(boot, opts)
			if (err == nil) != (invalid == nil) {
				t.Errorf("Validate says %v, but New says %v", invalid, err)
			}
			if err != nil {
				return
			}
			defer srv.Close()
			ctx, cancel := context.WithTimeout(t.Context(), opts.StartTimeout+1)
			defer cancel()
			if stuck, ok := errors.AsType[*server.NotReadyError](srv.Start(ctx)); ok {
				t.Fatal(stuck)
			}
			readAdminPages(t, srv)
		})
	})
}
