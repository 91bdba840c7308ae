package tlsconf

import "github.com/hearth/hearth/internal/net/secret"

// Guard is how well an upstream socket protects what is sent. Each includes those before it.
type Guard uint8

// The guards of a socket.
const (
	Unguarded Guard = iota
	Encrypts
	VerifiesPeer
	VerifiesNames
)

// String says what a guard adds to the one before.
func (g Guard) String() string {
	return [...]string{"nothing", "TLS", "a check of the server's certificate", "a check of the server's names"}[g]
}

// Guard goes by the socket's own configuration, and not by its secrets.
func (u *Upstream) Guard() Guard {
	if !u.IsTLS() {
		return Unguarded
	}
	switch c := u.client; {
	case c.validation.AcceptsUntrusted():
	case c.verifySNI || len(u.sans)+len(c.validation.SANs) > 0:
		return VerifiesNames
	case !c.validation.Empty() || c.count(secret.KindValidation) > 0:
		return VerifiesPeer
	}
	return Encrypts
}
