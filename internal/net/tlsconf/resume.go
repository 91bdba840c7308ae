package tlsconf

import (
	"bytes"
	"crypto/tls"
	"slices"
	"sync"
)

// sessions is what one upstream socket can resume: at most max_session_keys, the newest last.
type sessions struct {
	mu   sync.Mutex
	kept []session
}

// session is a ticket, with what the handshake that earned it proved about both sides.
type session struct {
	server   string // the SNI, or else the address
	identity []byte // the client's certificate; nil for none
	peer     *tls.ConnectionState
	ticket   *tls.ClientSessionState
}

// resumption is one connection's view of its socket's sessions. It implements [tls.ClientSessionCache].
//
// A resumed handshake exchanges no certificates. So a session is offered only while the client's certificate is the one
// that it was made with, and the server's passes the checks of this moment.
type resumption struct {
	*sessions
	limit    int
	identity []byte
	verify   func(tls.ConnectionState) error
	peer     *tls.ConnectionState // of this connection, once it is verified
}

func (r *resumption) Get(server string) (*tls.ClientSessionState, bool) {
	var found session
	r.mu.Lock()
	if i := slices.IndexFunc(r.kept, func(s session) bool { return s.server == server }); i >= 0 {
		found = r.kept[i]
	}
	r.mu.Unlock()
	if found.ticket == nil || !bytes.Equal(found.identity, r.identity) || r.verify(*found.peer) != nil {
		return nil, false
	}
	return found.ticket, true
}

func (r *resumption) Put(server string, ticket *tls.ClientSessionState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept = slices.DeleteFunc(r.kept, func(s session) bool { return s.server == server })
	if ticket == nil || r.peer == nil {
		return
	}
	if len(r.kept) >= r.limit {
		r.kept = slices.Delete(r.kept, 0, 1)
	}
	r.kept = append(r.kept, session{server, r.identity, r.peer, ticket})
}

// verifyConnection has nothing to check in a resumed session, since Get has just done that.
func (r *resumption) verifyConnection(state tls.ConnectionState) error {
	if !state.DidResume {
		if err := r.verify(state); err != nil {
			return err
		}
	}
	r.peer = &tls.ConnectionState{PeerCertificates: state.PeerCertificates, CipherSuite: state.CipherSuite}
	return nil
}

// resume lets a connection of the socket offer a session, and leave one. It takes over cfg.VerifyConnection.
func (u *Upstream) resume(cfg *tls.Config, certs []*tls.Certificate) {
	if u.sessions.Load() == nil {
		u.sessions.CompareAndSwap(nil, new(sessions))
	}
	r := &resumption{sessions: u.sessions.Load(), limit: u.client.maxSessions, verify: cfg.VerifyConnection}
	if len(certs) > 0 {
		r.identity = certs[0].Certificate[0]
	}
	cfg.ClientSessionCache, cfg.VerifyConnection = r, r.verifyConnection
}
