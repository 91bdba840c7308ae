package lds

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hearth/hearth/internal/logfile"
	"github.com/hearth/hearth/internal/net/listen"
)

// maxFailures is how many kinds of failure are kept for the status page.
const maxFailures = 50

// Failure is a request or connection that was refused, or that Hearth had to answer itself. Its texts come from clients, and
// are not escaped.
type Failure struct {
	// Kind is Envoy's response code details, such as "route_not_found".
	Kind string
	// Status is 0 for a connection, and then Request and Route are empty.
	Status int
	// Request is its method, host and path. Route names its virtual host and route.
	Request, Route string
	// Cause says more than Kind does. It may be empty.
	Cause string
	// Question asks about another like it. Its URL is empty if there is none.
	Question Question
	// At is when it was noted.
	At time.Time
}

// failureKind is what [FilterContext.FirstFailure] tells apart.
type failureKind struct{ listener, kind string }

// failures has the latest failure that was noted of each kind.
type failures struct {
	logfile.Firsts[failureKind]

	mu     sync.Mutex
	latest []Failure // the newest first
}

// FirstFailure reports whether this is the listener's first failure of its kind in the current minute, and so is worth
// [FilterContext.NoteFailure]. The number of kinds in a minute is bounded. It may be called at any time.
func (fc *FilterContext) FirstFailure(kind string) bool {
	return fc.owner.firstFailure(failureKind{fc.Listener, kind})
}

// NoteFailure puts a failure in the log and on the status page. It sets At and the question's listener. It may be called at any time.
func (fc *FilterContext) NoteFailure(f Failure) {
	f.Question.Listener = fc.Listener
	fc.owner.noteFailure(fc.Logger, f)
}

// NoteDenial notes a connection that a network filter closes, if it is the first of its kind. It may be called at any time.
func (fc *FilterContext) NoteDenial(conn *Conn, kind string) {
	if fc.FirstFailure(kind) {
		fc.NoteFailure(Failure{Kind: kind, Question: Question{Source: listen.IPOf(conn.RemoteAddr()).Addr()}})
	}
}

func (m *Manager) noteFailure(log *slog.Logger, f Failure) {
	f.At = time.Now()
	what, args := "connection", []any{"details", f.Kind, "client", f.Question.Source}
	if f.Status != 0 {
		what, args = "request", append(args, "status", f.Status, "request", f.Request)
	}
	if f.Route != "" {
		args = append(args, "route", f.Route)
	}
	if f.Cause != "" {
		args = append(args, "cause", f.Cause)
	}
	log.Info("a "+what+" was turned away; more of its kind are not logged for a minute", args...)

	all := &m.failures
	all.mu.Lock()
	defer all.mu.Unlock()
	others := slices.DeleteFunc(all.latest, func(old Failure) bool { return old.Kind == f.Kind && old.Question.Listener == f.Question.Listener })
	all.latest = slices.Insert(others[:min(len(others), maxFailures-1)], 0, f)
}

// noteUnserved notes why no network filter got a connection. A client that only opens and closes one has not failed.
func (m *Manager) noteUnserved(a *arrival) {
	kind := "listener_filter_failed"
	switch _, untrusted := errors.AsType[*tls.CertificateVerificationError](a.err); {
	case a.err == nil, errors.Is(a.err, io.EOF), errors.Is(a.err, net.ErrClosed), errors.Is(a.err, context.Canceled):
		return
	case errors.Is(a.err, ErrNoChain):
		kind = "filter_chain_not_found"
	case errors.Is(a.err, ErrClosedPart):
		kind = "filter_chain_closed"
	case errors.Is(a.err, errOverflow):
		kind = "connection_limit"
	case untrusted:
		kind = "client_certificate_refused"
	case errors.Is(a.err, ErrHandshake):
		kind = "tls_handshake_failed"
	}
	if !m.firstFailure(failureKind{a.front.name, kind}) {
		return
	}
	cause := a.err.Error()
	if errors.Is(a.err, ErrNoChain) {
		cause = fmt.Sprintf("%s: destination %s, transport %s, server name %.255q", cause, a.Destination, a.Transport, a.ServerName)
	}
	m.noteFailure(a.front.log, Failure{Kind: kind, Cause: cause, Question: Question{Listener: a.front.name, Source: a.Source.Addr()}})
}

// Failures lists the latest failure that was noted of each listener and kind, the newest first. It suits any goroutine.
func (m *Manager) Failures() []Failure {
	m.failures.mu.Lock()
	defer m.failures.mu.Unlock()
	return slices.Clone(m.failures.latest)
}
