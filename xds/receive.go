package xds

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/hearth/hearth/internal/proto/xdswire"
)

// receiveNext waits for the next response, and handles it. An error ends the stream.
func (c *Client) receiveNext(s *stream, rpc Stream) error {
	pieces, err := rpc.Recv()
	if source, ok := errors.AsType[*SourceError](err); ok {
		c.mu.Lock()
		defer c.unlock()
		for _, k := range c.kinds {
			if source.TooLarge && k.started {
				k.missResponse(source.Err)
			}
		}
		c.fail(source.Err, slog.LevelWarn)
		return nil
	}
	if errors.Is(err, ErrNotModified) {
		c.mu.Lock()
		defer c.unlock()
		c.status.LastResponse = time.Now()
		for _, k := range c.kinds {
			k.catchUp(0)
		}
		return nil
	}
	if err != nil {
		return err
	}
	r, err := xdswire.ParseChunks(pieces, c.opts.Delta)
	if errors.Is(err, xdswire.ErrTooMany) {
		err = oversize{err}
	}
	if err != nil {
		return fmt.Errorf("reading a response: %w", err)
	}
	changed := c.receive(s, r)
	if g, ok := rpc.(*grpcStream); ok && !changed {
		g.due.Store(true) // nothing will be built, and the rest of a resend may be arriving already
	}
	return nil
}

// receive handles one response, and copies what it keeps of it. It reports whether there was any such resource.
func (c *Client) receive(s *stream, r *xdswire.Response) (changed bool) {
	c.mu.Lock()
	if r.TypeURL == "" && len(c.kinds) == 1 { // a service of one type need not say it
		r.TypeURL = c.kinds[0].typ.URL
	}
	k := c.kind(r.TypeURL)
	var nameOf func([]byte) (string, error)
	if k != nil {
		nameOf = k.nameOf
	}
	c.mu.Unlock()

	in := intake{k: k, r: r, now: time.Now()}
	if k != nil {
		s.names[k] = in.name(nameOf, s.names[k])
	}

	c.mu.Lock()
	defer c.unlock()
	if c.stream != s || c.closed {
		return false
	}
	c.heard(s, r)
	if k != nil && k.started {
		in.apply()
		return in.changed
	}
	// An answer would subscribe to the type.
	c.status.LastError = fmt.Errorf("ignored a response of type %q, which was not asked for", truncate(r.TypeURL))
	if !s.warned {
		s.warned = true
		c.later(slog.LevelWarn, "unexpected xDS response", "error", c.status.LastError)
	}
	return false
}

func (c *Client) heard(s *stream, r *xdswire.Response) {
	if c.failure != nil {
		c.failure = nil
		c.later(slog.LevelInfo, "xDS source answers again")
		for _, k := range c.kinds {
			for _, w := range k.watches {
				w.fail(nil)
			}
		}
	}
	s.answered, c.status.LastResponse, c.status.LastError = true, time.Now(), nil
	if r.ControlPlane != "" {
		c.status.ControlPlane = r.ControlPlane
	}
	c.cache.setOffline(false)
}

// needsName says whether only the resource's body can tell its name.
func (in *intake) needsName(res *xdswire.Resource) bool {
	return len(res.Name) == 0 && res.HasBody && !res.Malformed && in.k.hasType(res)
}

// name fills in the names that no wrapper gives, with the embedder's function. That usually decodes, so its results are
// remembered by the hash of the bytes, from one response to the next.
func (in *intake) name(nameOf func([]byte) (string, error), known map[uint64]string) (next map[uint64]string) {
	in.byField = nameOf == nil
	if in.byField {
		return nil
	}
	for i := range in.r.Resources {
		res := &in.r.Resources[i]
		if !in.needsName(res) {
			continue
		}
		var err error
		hash := xxhash.Sum64(res.Body)
		name, ok := known[hash]
		if !ok {
			err = protect(func() (err error) { name, err = nameOf(res.Body); return err })
		}
		res.Name = []byte(name)
		if err != nil {
			if in.unnamed == nil {
				in.unnamed = map[int]error{}
			}
			in.unnamed[i] = err
			continue
		}
		if next == nil {
			next = make(map[uint64]string, len(in.r.Resources))
		}
		next[hash] = name
	}
	return next
}

// fieldName reads the name in field 1. To compare a resource with the one held is faster than to step through its
// fields, each of which may miss the processor's cache.
func (in *intake) fieldName(wire []byte) ([]byte, error) {
	guess := xdswire.LeadingName(wire)
	if e := in.k.entries[string(guess)]; e != nil && e.latest != nil && e.latest.selfNamed && in.matches(e.latest, wire) {
		return guess, nil
	}
	name, ok := xdswire.Name(wire)
	if !ok {
		return name, xdswire.ErrMalformed
	}
	return name, nil
}

// hasType compares message names, since the host part of a type URL means nothing.
func (k *kind) hasType(res *xdswire.Resource) bool {
	return string(res.TypeURL) == k.typ.URL ||
		string(res.TypeURL[bytes.LastIndexByte(res.TypeURL, '/')+1:]) == k.typ.Name()
}
