package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/listen"
	"github.com/hearth/hearth/internal/stats"
	"github.com/hearth/hearth/lds"
)

// Server serves the admin interface on the bootstrap's admin address.
type Server struct {
	spec    *listen.Spec   // nil for no address
	allowed []match.String // empty for all paths

	socket  atomic.Pointer[socket]
	http    *http.Server
	running sync.WaitGroup // the accept loop and each connection

	opened, active atomic.Uint64 // connections
}

// NewServer checks the admin section of a bootstrap, which may be nil.
func NewServer(cfg *bootstrapv3.Admin, r config.Report) *Server {
	s := new(Server)
	for i, m := range cfg.GetAllowPaths() {
		s.allowed = append(s.allowed, match.NewString(m, r.Index("allow_paths", i)))
	}
	if address := cfg.GetAddress(); address != nil {
		s.spec = new(listen.Parse(address, r.At("address")))
		s.spec.AddOptions(cfg.GetSocketOptions(), r)
	}
	return s
}

// Listen starts serving, if there is an address, and writes that to addressPath, if that is set. Call it at most once,
// and not together with Close.
func (s *Server) Listen(h http.Handler, bind lds.Binder, addressPath string, log *slog.Logger) error {
	if s.spec == nil {
		return nil
	}
	bound, err := s.listen(bind)
	if err != nil {
		return fmt.Errorf("admin.address: %w", err)
	}
	listener := &socket{bound, bound.Addr(), sync.OnceValue(bound.Close)}
	s.socket.Store(listener)
	s.http = &http.Server{
		Handler: refuseRebinding(s.restrict(h)), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: time.Hour,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn), Protocols: new(http.Protocols),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				s.running.Add(1)
				s.opened.Add(1)
				s.active.Add(1)
			case http.StateClosed, http.StateHijacked:
				s.active.Add(^uint64(0))
				s.running.Done()
			}
		},
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetUnencryptedHTTP2(true) // for CSDS
	s.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			log.Error("the admin interface has stopped", "error", err)
		}
	})
	log.Info("admin interface is listening", "address", listener.Addr().String())
	if addressPath != "" {
		if err := os.WriteFile(addressPath, []byte(listener.Addr().String()), 0o644); err != nil {
			return fmt.Errorf("writing the admin address: %w", err)
		}
	}
	return nil
}

func (s *Server) listen(bind lds.Binder) (net.Listener, error) {
	if bind == nil {
		bind = func(_, _ string) (lds.Socket, error) { return listen.Bind(*s.spec, nil) }
	}
	socket, err := bind(s.spec.Network(), s.spec.String())
	if err != nil {
		return nil, fmt.Errorf("cannot bind %s: %w", s.spec, err)
	}
	if err := socket.Listen(); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

func (s *Server) restrict(h http.Handler) http.Handler {
	if len(s.allowed) == 0 {
		return h
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.ContainsFunc(s.allowed, func(m match.String) bool { return m.Match(cleanPath(r)) }) {
			http.Error(w, "this path is not among admin.allow_paths", http.StatusForbidden)
			return
		}
		h.ServeHTTP(w, r)
	})
}

// Addr is the address in use, or nil.
func (s *Server) Addr() net.Addr {
	if socket := s.socket.Load(); socket != nil {
		return socket.addr
	}
	return nil
}

// socket may be closed more than once.
type socket struct {
	net.Listener
	addr  net.Addr
	close func() error
}

func (s *socket) Close() error { return s.close() }

// StopAccepting frees the address for another process. The connections that are open go on.
func (s *Server) StopAccepting() {
	if socket := s.socket.Load(); socket != nil {
		socket.Close()
	}
}

// Stats counts the connections to the admin address, if there is one. Launchers that wait for listeners to drain pass
// over these by name, but some take it for an error if no listener has any statistics.
func (s *Server) Stats() []stats.Table {
	if s.spec == nil {
		return nil
	}
	return []stats.Table{{
		Pattern: "listener.admin",
		Columns: []stats.Column{{Name: "downstream_cx_active", Kind: stats.Gauge}, {Name: "downstream_cx_total"}},
		Rows:    []stats.Row{{Values: []uint64{s.active.Load(), s.opened.Load()}}},
	}}
}

// Close closes the address and every connection, and waits for their handlers.
func (s *Server) Close() {
	if s.http != nil {
		s.http.Close()
		s.running.Wait()
	}
}
