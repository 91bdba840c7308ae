package proxyless

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/net/inproc"
	"github.com/hearth/hearth/internal/parts"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/server"
)

// Why the mesh has no way for a request. A failure further on is one of package upstream's errors.
var (
	// ErrNoListener says that no listener is for the URL's host and port.
	ErrNoListener = lds.ErrNoListener
	// ErrNotHTTP says that the listener has no connection manager for them, or that a network filter has refused.
	ErrNotHTTP = inproc.ErrNotHTTP
	// ErrNoRoute says that no route matches.
	ErrNoRoute = inproc.ErrNoRoute
	// ErrClosedPart says that the listener, filter chain or route needs something that the program lacks.
	ErrClosedPart = lds.ErrClosedPart
)

// origin is what chooses a listener.
type origin struct{ scheme, host string }

// path is the way of an origin's requests into a listener.
type path struct {
	inproc.Session
	generation uint64    // of the listeners, when it was chosen
	fetched    time.Time // zero unless its listener is asked for by name
}

// refetchInterval is how often a listener that is in use is asked for again, so that it is not dropped.
const refetchInterval = time.Minute

func (p *path) holds(generation uint64) bool {
	return p != nil && p.generation == generation && (p.fetched.IsZero() || time.Since(p.fetched) < refetchInterval)
}

// RoundTrip sends a request where the mesh's routes say. A reply of a filter or a route, such as a denial, is a response. A
// failure that a proxy would answer with 404, 503 or 504 is an error. An https request never goes out in plaintext.
//
// Before the first configuration it waits, within the request's context, and then fails with a [*server.NotReadyError].
func (m *Mesh) RoundTrip(req *http.Request) (*http.Response, error) {
	session, err := m.enter(req)
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	resp, err := session.RoundTrip(req)
	if err != nil && m.grpc != nil && req.Context().Err() != nil { // it may have waited for its cluster
		if pending := m.Status().Pending; len(pending) > 0 {
			err = &server.NotReadyError{Err: err, Pending: pending}
		}
	}
	return resp, err
}

// Await waits for what the first request to a host would: the end of start-up and, with gRPC's bootstrap, the host's listener.
// If ctx ends first, the error is a [*server.NotReadyError].
func (m *Mesh) Await(ctx context.Context, host string) error {
	if err := m.Server.Start(ctx); err != nil && !errors.Is(err, server.ErrClosed) { // one that drains still serves its own requests
		return err
	}
	if m.grpc == nil {
		return nil
	}
	return m.fetchListener(ctx, m.grpc.ClientListener(host))
}

func (m *Mesh) enter(req *http.Request) (inproc.Session, error) {
	u := req.URL
	switch {
	case u == nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.Opaque != "":
		return nil, errors.New("a request needs an http or https URL with a host")
	case !httpio.ValidHost(cmp.Or(req.Host, u.Host)):
		return nil, fmt.Errorf("%q is not a valid host", cmp.Or(req.Host, u.Host))
	case req.Method == http.MethodConnect || req.Header["Upgrade"] != nil:
		return nil, fmt.Errorf("a tunnel from inside the process: %w", errors.ErrUnsupported)
	}
	m.mu.RLock()
	p := m.paths[origin{u.Scheme, u.Host}]
	m.mu.RUnlock()
	if p.holds(parts.Of(m).Listeners.Generation()) && p.Enter() {
		return p.Session, nil
	}
	if err := m.Await(req.Context(), u.Host); err != nil {
		return nil, err
	}
	session, err := m.open(req.Context(), u)
	if errors.Is(err, ErrNoListener) {
		err = errors.Join(err, m.missing())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", u.Host, err)
	}
	return session, nil
}

// open tries an api_listener, then a listener for the address. A name is resolved only if no listener takes all of its port.
func (m *Mesh) open(ctx context.Context, u *url.URL) (inproc.Session, error) {
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil {
		return nil, err
	}
	key, name := origin{u.Scheme, u.Host}, u.Hostname()
	if m.grpc != nil {
		return m.openAt(ctx, key, lds.Target{Name: m.grpc.ClientListener(u.Host)})
	}
	at := func(addrs ...netip.Addr) (targets []lds.Target) {
		for _, addr := range addrs {
			targets = append(targets, lds.Target{Address: netip.AddrPortFrom(addr.Unmap(), uint16(port))})
		}
		return targets
	}
	named := []lds.Target{{Name: net.JoinHostPort(name, strconv.FormatUint(port, 10))}, {Name: name}}
	if addr, err := netip.ParseAddr(name); err == nil {
		return m.openFirst(ctx, key, append(named, at(addr)...))
	}
	session, err := m.openFirst(ctx, key, append(named, at(netip.IPv4Unspecified(), netip.IPv6Unspecified())...))
	if !errors.Is(err, ErrNoListener) {
		return session, err
	}
	addrs, err := m.lookup(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoListener, err)
	}
	return m.openFirst(ctx, key, at(addrs...))
}

func (m *Mesh) openFirst(ctx context.Context, key origin, targets []lds.Target) (inproc.Session, error) {
	for _, to := range targets {
		if session, err := m.openAt(ctx, key, to); !errors.Is(err, ErrNoListener) {
			return session, err
		}
	}
	return nil, ErrNoListener
}

// openAt returns a session that has been entered, and keeps it for later requests.
func (m *Mesh) openAt(ctx context.Context, key origin, to lds.Target) (inproc.Session, error) {
	p, conn, ended := &path{generation: parts.Of(m).Listeners.Generation()}, inproc.NewConn(to.Address), make(chan error, 1)
	if m.grpc != nil {
		p.fetched = time.Now()
	}
	err := parts.Of(m).Listeners.Connect(to, conn, func(err error) {
		m.forget(key, p)
		ended <- err
	})
	if err != nil {
		return nil, err
	}
	select {
	case p.Session = <-conn.Sessions: // it cannot end before the caller's request has
		m.keep(key, p)
		return p.Session, nil
	case err := <-ended:
		return nil, cmp.Or(err, ErrNotHTTP)
	case <-ctx.Done():
		conn.Close()
		return nil, context.Cause(ctx)
	}
}

func (m *Mesh) keep(key origin, p *path) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.paths[key]; old != nil {
		old.Retire()
	}
	m.paths[key] = p
}

func (m *Mesh) forget(key origin, p *path) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.paths[key] == p {
		delete(m.paths, key)
	}
}
