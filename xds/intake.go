package xds

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"

	"github.com/hearth/hearth/internal/proto/xdstp"
	"github.com/hearth/hearth/internal/proto/xdstype"
	"github.com/hearth/hearth/internal/proto/xdswire"
)

var (
	errDuplicate = errors.New("duplicate name in one response")
	errNoName    = errors.New("has no name, or one that is not UTF-8")
	errNoBody    = errors.New("has no body, and is not a heartbeat for the version held")
)

// maxPresized bounds the room that is made for resources before they have been looked at.
const maxPresized = 1 << 14

// intake applies one response to its kind. Each resource stands or falls alone.
type intake struct {
	k            *kind
	r            *xdswire.Response
	now          time.Time
	answer       *answer
	unnamed      map[int]error // by position, why a resource could not be named
	byField      bool          // names that no wrapper gives are still to be read from field 1
	compared     comparison    // of the resource at hand
	namedByField bool          // the name of that resource has been read from field 1
	changed      bool          // some resource has new bytes
	unidentified bool          // some resource may have been any of those held, so omissions prove nothing
}

// comparison is whether a body has the bytes of a resource.
type comparison struct {
	with *body
	same bool
}

// matches reports whether b has the bytes of the resource at hand. Naming it and taking it both ask, and compare once.
func (in *intake) matches(b *body, wire []byte) bool {
	if in.compared.with != b {
		in.compared = comparison{b, b.wire.Is(wire)}
	}
	return in.compared.same
}

func (in *intake) apply() {
	k, r := in.k, in.r
	heartbeat := len(r.Resources) > 0 && len(r.Removed)+len(r.Errors) == 0 &&
		!slices.ContainsFunc(r.Resources, func(res xdswire.Resource) bool { return res.HasBody || res.Malformed })
	k.serial++
	in.answer = &answer{serial: k.serial, nonce: r.Nonce, version: r.Version, at: in.now, heartbeat: heartbeat}
	k.expectAnswer(in.answer)
	k.nonce, k.answered, k.faulty, k.size = r.Nonce, true, false, len(r.Resources)
	if !heartbeat {
		k.received, k.echoDue = r.Version, time.Time{}
		k.fromCache, k.partial, k.complete = false, false, k.wildcards > 0
	}
	if len(k.entries) == 0 && k.wildcards > 0 {
		k.entries = make(map[string]*entry, min(len(r.Resources), maxPresized))
	}
	for _, w := range k.broad {
		if w.listening() {
			w.respond(k.serial)
		}
	}
	for i := range r.Resources {
		in.resource(i, &r.Resources[i])
	}
	for _, name := range r.Removed {
		in.removal(name)
	}
	in.serverErrors()
	if !heartbeat && !in.unidentified {
		in.omissions()
	}
	if !heartbeat {
		k.catchUp(k.serial)
	}
	k.faulty = in.answer.fault != ""
}

// find returns the entry of a wanted name, or else nil.
func (in *intake) find(raw []byte) *entry {
	k := in.k
	e := k.entries[string(raw)]
	if e != nil && e.latest != nil {
		return e
	}
	var name string
	if e != nil {
		name = e.name
	} else {
		name = xdstp.Canonical(string(raw))
		e = k.entries[name]
	}
	covered := false
	for _, w := range k.broad {
		if w.covers(name) {
			e, covered = k.entry(name), true
			e.use(w)
		}
	}
	if e == nil || !covered && k.c.opts.Delta && k.resends.returning(e) {
		k.resends.note(name, true)
		return nil
	}
	return e
}

// mention marks e as part of the response, and reports whether it was not before.
func (in *intake) mention(e *entry) bool {
	if e.seen == in.k.serial {
		return false
	}
	e.seen = in.k.serial
	return true
}

func (in *intake) resource(i int, res *xdswire.Resource) {
	k := in.k
	err := in.unnamed[i]
	in.compared, in.namedByField = comparison{}, in.byField && in.needsName(res)
	if in.namedByField {
		res.Name, err = in.fieldName(res.Body)
	}
	switch {
	case res.Malformed, !utf8.Valid(res.Version):
		err = xdswire.ErrMalformed
	case res.HasBody && !k.hasType(res):
		err = fmt.Errorf("has type %q, in a response of type %q", truncate(string(res.TypeURL)), k.typ.URL)
	}
	if len(res.Name) == 0 && len(res.Aliases) > 0 {
		res.Name = []byte(res.Aliases[0])
	}
	if len(res.Name) == 0 || !utf8.Valid(res.Name) || string(res.Name) == "*" {
		in.unidentified = in.unidentified || err != nil
		if err == nil {
			err = errNoName
		}
		err = fmt.Errorf("resource %d of the response: %w", i, err)
		in.answer.reject(err.Error())
		for _, w := range k.watches {
			w.report(err)
		}
		return
	}
	if e := in.find(res.Name); e != nil {
		if !in.mention(e) {
			err = errDuplicate
		}
		in.take(e, res, err)
	}
	for _, alias := range res.Aliases {
		if e := k.entries[xdstp.Canonical(alias)]; e != nil && e.named > 0 && in.mention(e) {
			in.take(e, res, err)
			k.alias(string(res.Name), e)
		}
	}
}

// alias records that e stands for the resource with that name.
func (k *kind) alias(name string, e *entry) {
	if e.latest == nil {
		return
	}
	e.latest.foreign = true
	if k.aliases == nil {
		k.aliases = map[string][]string{}
	}
	if !slices.Contains(k.aliases[name], e.name) {
		k.aliases[name] = append(k.aliases[name], e.name)
	}
}

// selfNamed reports whether the resource at hand is well formed, and has e's name in its field 1.
func (in *intake) selfNamed(e *entry, res *xdswire.Resource) bool {
	if in.namedByField && len(res.Aliases) == 0 {
		return string(res.Name) == e.name
	}
	name, ok := xdswire.Name(res.Body)
	return ok && string(name) == e.name
}

// take stores a resource in e, or renews it.
func (in *intake) take(e *entry, res *xdswire.Resource, err error) {
	k, delta := in.k, in.k.c.opts.Delta
	switch {
	case err != nil:
		in.refuse(e, err)
		return
	case res.HasBody:
		if e.latest == nil || !in.matches(e.latest, res.Body) {
			e.latest, e.gone = &body{wire: k.keep(res), selfNamed: in.selfNamed(e, res)}, false
			in.changed = true
			delete(k.resends.names, e.name)
		}
		b := e.latest
		e.err = nil
		if !delta {
			b.version = in.r.Version
		} else if b.version != string(res.Version) {
			b.version = string(res.Version)
		}
		if transient := res.TTL != nil || res.DoNotCache; b.transient != transient {
			b.transient = transient
			k.c.cache.change()
		}
		b.foreign = false
		for _, u := range e.uses {
			u.push(b, k.serial)
		}
	case e.latest != nil && (!delta || e.latest.version == string(res.Version)): // a heartbeat
	case len(res.Aliases) > 0: // that could not be resolved
		k.remove(e, k.serial)
		return
	case delta:
		in.refuse(e, errNoBody)
		return
	default: // a heartbeat for what has expired, or was never sent
		k.tidy(e)
		return
	}
	if ttl, ok := res.Lifetime(); ok {
		k.c.expiries.set(k, e, in.now.Add(ttl))
	} else {
		k.c.expiries.clear(e)
	}
}

func (in *intake) refuse(e *entry, cause error) {
	in.answer.reject((&ResourceError{Name: e.name, Err: cause}).Error())
	in.report(e, cause)
}

// report tells e's watches why the response has brought no resource for it.
func (in *intake) report(e *entry, cause error) {
	for _, u := range e.uses {
		if u.awaited && e.latest == nil && u.w.listening() { // the server has had its say, so Synced must not wait
			u.arrive()
			u.w.respond(in.k.serial)
		}
		u.w.report(&ResourceError{Name: u.name(), Err: cause})
	}
	in.k.tidy(e)
}

// tidy undoes what find has made for a name, if no resource came of it.
func (k *kind) tidy(e *entry) {
	for _, u := range slices.Clone(e.uses) {
		u.tidy()
	}
}

func (in *intake) removal(name string) {
	k := in.k
	if e := k.entries[xdstp.Canonical(name)]; e != nil {
		switch {
		case !in.mention(e):
			in.refuse(e, errDuplicate)
		case !k.resends.returning(e):
			k.remove(e, k.serial)
		}
	}
	for _, alias := range k.aliases[name] {
		if e := k.entries[alias]; e != nil && in.mention(e) {
			k.remove(e, k.serial)
		}
	}
	delete(k.aliases, name)
}

// serverErrors handles resource_errors. NOT_FOUND is a removal, and any other leaves what is held in use. None is a fault
// of the response, so it is ACKed.
func (in *intake) serverErrors() {
	k := in.k
	var first error
	for _, sent := range in.r.Errors {
		err := &serverError{codes.Code(sent.Code), truncate(sent.Message)}
		switch {
		case badName(sent.Name):
			in.unidentified, first = true, cmp.Or[error](first, err)
			for _, w := range k.watches {
				w.report(err)
			}
		case err.code == codes.NotFound:
			in.removal(sent.Name)
		default:
			e := in.find([]byte(sent.Name))
			if e == nil {
				continue
			}
			if !in.mention(e) {
				in.refuse(e, errDuplicate)
				continue
			}
			e.err, first = err, cmp.Or[error](first, &ResourceError{Name: sent.Name, Err: err})
			in.report(e, err)
		}
	}
	if first == nil {
		k.loggedError = ""
		return
	}
	k.c.status.LastError = first
	if text := first.Error(); text != k.loggedError {
		k.loggedError = text
		k.c.later(slog.LevelWarn, "the xDS source has errors in place of resources; what is held stays in use", "type", k.typ.URL, "first", first)
	}
}

// omissions removes what the response leaves out, where that means removal.
func (in *intake) omissions() {
	k := in.k
	var gone []*entry
	for _, e := range k.unclaimed {
		if e.seen != k.serial && k.entries[e.name] == e {
			gone = append(gone, e)
		}
	}
	k.unclaimed = nil
	if !k.c.opts.Delta && k.listsAll() {
		for _, e := range k.entries {
			if e.seen != k.serial && e.held() {
				gone = append(gone, e)
			}
		}
	}
	slices.SortFunc(gone, func(a, b *entry) int { return strings.Compare(a.name, b.name) })
	for _, e := range gone {
		k.remove(e, k.serial)
	}
}

// listsAll says whether each SotW response holds every resource that is subscribed to.
func (k *kind) listsAll() bool {
	if k.typ.Omission != xdstype.RemovesUnderWildcard {
		return k.typ.Omission == xdstype.Removes
	}
	listed := k.wildcards > 0 || slices.ContainsFunc(k.watches, func(w *watch) bool { return len(w.globs) > 0 })
	return listed && !slices.ContainsFunc(k.watches, func(w *watch) bool { return w.partial })
}

func (k *kind) remove(e *entry, serial uint64) {
	e.latest, e.err, e.gone = nil, nil, true
	k.c.expiries.clear(e)
	for _, u := range e.uses {
		u.push(nil, serial)
	}
}
