package lds

import (
	"strings"

	"github.com/hearth/hearth/lds/internal/chainmatch"
)

// dryInspector adds to seen what a listener filter would find in the connection of a question.
type dryInspector func(d *DryRun, name string, a *asked, seen *chainmatch.Conn)

const listenerFilterStep = "listener filter"

// explainInspectors is [front.inspect] for a dry run.
func (f *front) explainInspectors(d *DryRun, a *asked, seen *chainmatch.Conn) {
	if len(f.inspectors) == 0 && !f.binds { // whoever hands it the connection is taken to have looked
		seen.Protocols = []string{"http/1.1"}
		a.showHello(seen)
	}
	for _, in := range f.inspectors {
		switch port := seen.Destination.Port(); {
		case d.Fails:
		case in.disabled(port):
			d.Add(Missed, listenerFilterStep, in.name, "is disabled for port %d", port)
		default:
			in.dry.run(d, in.name, a, seen)
		}
	}
}

func (dry dryInspector) run(d *DryRun, name string, a *asked, seen *chainmatch.Conn) {
	if dry == nil {
		d.Skip(listenerFilterStep, name, "is not tried: it has no dry run")
		return
	}
	dry(d, name, a, seen)
}

// serverName is the one that the client would send.
func (a *asked) serverName() string {
	if !a.secure || a.ip.IsValid() {
		return ""
	}
	return strings.ToLower(a.host)
}

// showHello adds what the client's ClientHello says, if it sends one.
func (a *asked) showHello(seen *chainmatch.Conn) {
	if !a.secure {
		return
	}
	seen.Transport, seen.ServerName, seen.Protocols = "tls", a.serverName(), a.Protocols
	if len(a.Protocols) == 0 {
		seen.Protocols = []string{"http/1.1"}
	}
}

func dryTLS(strict bool) dryInspector {
	return func(d *DryRun, name string, a *asked, seen *chainmatch.Conn) {
		a.showHello(seen)
		switch {
		case a.secure:
			d.Note(listenerFilterStep, name, "finds TLS, with server name %q and protocols %q", seen.ServerName, seen.Protocols)
		case strict:
			d.Fail(listenerFilterStep, name, "closes the connection: %v", errNotTLS)
		default:
			d.Note(listenerFilterStep, name, "finds no TLS")
		}
	}
}

func dryHTTP(d *DryRun, name string, a *asked, seen *chainmatch.Conn) {
	if a.secure {
		d.Note(listenerFilterStep, name, "cannot look inside TLS")
		return
	}
	seen.Protocols = []string{"http/1.1"}
	d.Note(listenerFilterStep, name, "finds HTTP/1.1")
}

func dryOriginalDst(d *DryRun, name string, _ *asked, seen *chainmatch.Conn) {
	d.Note(listenerFilterStep, name, "takes %s as the original destination", seen.Destination)
}

// dryDiscovered asks the version in force of a listener filter that comes by ECDS.
func dryDiscovered(e *Extension[*inspector]) dryInspector {
	return func(d *DryRun, name string, a *asked, seen *chainmatch.Conn) {
		v := e.Acquire()
		defer v.Release()
		switch {
		case v == nil:
			d.Fail(listenerFilterStep, name, "has no configuration from ECDS")
		case v.Closed:
			d.Fail(listenerFilterStep, name, "is closed: its configuration from ECDS cannot be used, as the status page says")
		default:
			v.Value.dry.run(d, name, a, seen)
		}
	}
}
