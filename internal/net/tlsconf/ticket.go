package tlsconf

import (
	"crypto/tls"
	"time"
)

// wrapSession makes a ticket. Under session_timeout that holds its expiry.
func (d *Downstream) wrapSession(conn tls.ConnectionState, s *tls.SessionState) ([]byte, error) {
	if d.ticketLife > 0 {
		expiry, err := time.Now().Add(d.ticketLife).UTC().MarshalBinary()
		if err != nil {
			return nil, err
		}
		s.Extra = [][]byte{expiry}
	}
	return d.tickets().EncryptTicket(conn, s)
}

// unwrapSession returns nil, and so asks for a full handshake, for a ticket that has expired.
func (d *Downstream) unwrapSession(ticket []byte, conn tls.ConnectionState) (*tls.SessionState, error) {
	s, err := d.tickets().DecryptTicket(ticket, conn)
	if s != nil && len(s.Extra) > 0 {
		var expiry time.Time
		if expiry.UnmarshalBinary(s.Extra[0]) != nil || !time.Now().Before(expiry) {
			s = nil
		}
	}
	return s, err
}
