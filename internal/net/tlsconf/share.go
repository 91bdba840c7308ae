package tlsconf

import (
	"crypto/sha256"
	"maps"
	"slices"
	"sync"
	"weak"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3" // so that files and dumps can name it

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/secret"
)

// Builder builds upstream sockets. The TLS contexts of a mesh differ only in their SNI and SAN matchers, so it parses
// the rest once and shares it for as long as a socket uses it.
//
// The zero value is ready, and safe for concurrent use. A nil Builder shares nothing.
type Builder struct {
	mu      sync.Mutex
	clients map[[sha256.Size]byte]weak.Pointer[client] // by a hash of the encoding, which may hold a private key
	sweepAt int                                        // the size at which dead entries are removed
}

func (b *Builder) client(wire []byte, r config.Report) *client {
	key := sha256.Sum256(wire)
	c := b.find(key)
	if c == nil || !c.filesPresent() {
		c = newClient(wire, r.Fork())
		if !c.rejected {
			b.keep(key, c)
		}
	}
	r.Merge(c.findings)
	return c
}

func (c *client) filesPresent() bool {
	return c.validation.FilesPresent() && !slices.ContainsFunc(c.certs, func(c *secret.Certificate) bool { return !c.FilesPresent() })
}

func (b *Builder) find(key [sha256.Size]byte) *client {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clients[key].Value()
}

func (b *Builder) keep(key [sha256.Size]byte, c *client) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.clients == nil {
		b.clients = map[[sha256.Size]byte]weak.Pointer[client]{}
	}
	if len(b.clients) >= b.sweepAt {
		maps.DeleteFunc(b.clients, func(_ [sha256.Size]byte, p weak.Pointer[client]) bool { return p.Value() == nil })
		b.sweepAt = 2*len(b.clients) + 16
	}
	b.clients[key] = weak.Make(c)
}
