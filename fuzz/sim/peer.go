package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/hearth/hearth/internal/test/peer"
)

const (
	// startLimit is how long a peer may take to open its stream.
	startLimit = 30 * time.Second
	// convergeLimit is how long it may take to catch up at the end. That covers a refresh of DNS, and then a grace.
	convergeLimit = 45 * time.Second
	// tieMargin keeps a step away from a deadline, where the two could come in either order.
	tieMargin = 150 * time.Millisecond
	// pollPause is the time between two looks at a peer that differs from the model.
	pollPause = 50 * time.Millisecond
)

// Peer is a binary that takes Envoy's flags.
type Peer struct {
	// Command is read by the shell, and may have flags of its own.
	Command string
	// CapFlag takes the start timeout, which Envoy lacks. Without one, histories are played without their cap.
	CapFlag string
	// Slack is how long the peer may differ from the model.
	Slack time.Duration
}

// Verdicts has an entry for each promise that a history has tried, such as "S2", with the ways in which the peer broke it.
type Verdicts map[string][]string

// peerRun is one history, played to a peer.
type peerRun struct {
	Peer
	plane
	outside outside
	process *peer.Process
	model   *model
	began   time.Time
	current step

	refused, existed map[key]bool // the clusters and listeners whose latest version is invalid, and all that have been sent
	verdicts         Verdicts
}

// Play starts the peer, plays a history to it in real time, and stops it. An error says that it could not be judged.
//
// The peer is compared with the model until the two first differ, since later differences may only follow from that one. In any
// case the control plane then mends its resources and at last removes them, and the peer must follow.
func (p Peer) Play(ctx context.Context, h History) (Verdicts, error) {
	dir, err := os.MkdirTemp("", "play")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	b, command := h.script.setup(), p.Command
	switch {
	case p.CapFlag == "":
		b.cap = 0
	case b.cap > 0:
		command += " " + p.CapFlag + " " + b.cap.String()
	}
	r := &peerRun{
		Peer: p, outside: outside{dir}, model: newModel(b), current: step{op: "start"},
		refused: map[key]bool{}, existed: map[key]bool{}, verdicts: Verdicts{},
	}
	nameserver, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	defer nameserver.Close()
	streams, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	resources := peerResources{outside: r.outside, nameserver: nameserver.LocalAddr().(*net.UDPAddr).Port}
	r.init(b.delta, resources.encode)
	defer r.Serve(streams)()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go r.serveDNS(ctx, nameserver)

	var log bytes.Buffer
	bootstrap := resources.bootstrap(b, streams.Addr().(*net.TCPAddr).Port)
	r.process, err = peer.Start(ctx, command, string(must(protojson.Marshal(bootstrap))), &log)
	if err != nil {
		return nil, err
	}
	err = r.play(ctx, h.script)
	r.process.Stop()
	if err != nil {
		return nil, fmt.Errorf("after %q: %w\n%s", r.current, err, bytes.TrimSpace(log.Bytes()))
	}
	return r.verdicts, nil
}

func (r *peerRun) play(ctx context.Context, s script) error {
	starting, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	err := r.process.Await(starting, func() error {
		if r.Latest() == nil {
			return errors.New("it has opened no stream")
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.began = time.Now()
	if err := r.do(ctx, slices.Concat(script{{op: "sleep"}}, s)); err != nil {
		return err
	}
	if err := r.converge(ctx, r.mending(), "S3"); err != nil {
		return err
	}
	return r.converge(ctx, emptying(), "U6")
}

func (r *peerRun) do(ctx context.Context, steps script) error {
	for _, s := range steps {
		r.advance()
		if gap := r.model.nextEvent() - r.model.now; r.exact() && gap < tieMargin {
			if err := r.pass(ctx, gap+tieMargin); err != nil {
				return err
			}
		}
		r.current = s
		if span, acted := r.act(s); acted {
			if err := r.pass(ctx, span); err != nil {
				return err
			}
		}
	}
	return nil
}

// act carries out a step. If the peer can tell, it returns the time that the step takes.
func (r *peerRun) act(s step) (span time.Duration, acted bool) {
	switch s.op {
	case "put", "delete":
		r.edit(s)
		if s.typ == dns {
			r.model.editDNS(s)
		}
		return 0, s.typ == dns
	case "send", "repeat", "reword":
		sent := r.respond(s)
		if sent == nil {
			return 0, false
		}
		r.model.receive(sent)
		for name, value := range sent.resources {
			r.refused[key{s.typ, name}], r.existed[key{s.typ, name}] = value.bad, true
		}
		return tick, true
	case "cut":
		r.Cut()
		return tick, true
	}
	return s.span, s.op == "sleep" || s.op == "dump"
}

// advance brings the model to the present.
func (r *peerRun) advance() {
	now := time.Since(r.began)
	for r.model.nextEvent() <= now {
		r.model.runTo(r.model.nextEvent())
	}
	r.model.now = now
}

// exact says whether the model still knows what the peer must do.
func (r *peerRun) exact() bool {
	for _, findings := range r.verdicts {
		if len(findings) > 0 {
			return false
		}
	}
	return !r.model.racy
}

// pass lets time go by, and compares after each tick of it.
func (r *peerRun) pass(ctx context.Context, span time.Duration) error {
	for end := time.Now().Add(span); ; {
		time.Sleep(min(time.Until(end), tick))
		last := !time.Now().Before(end)
		if err := r.agree(ctx); err != nil || last {
			return err
		}
	}
}

// agree waits until the peer is as the model says, or the slack is used up.
func (r *peerRun) agree(ctx context.Context) error {
	for limit := time.Now().Add(r.Slack); ; time.Sleep(pollPause) {
		late := time.Now().After(limit)
		got, err := r.look(ctx)
		r.advance()
		if err != nil || !r.exact() {
			return err
		}
		if want := r.expect(); late || want.metBy(got) {
			r.judge(want, got)
			return nil
		}
	}
}

// look waits for the peer's admin pages, which may come later than its stream.
func (r *peerRun) look(ctx context.Context) (got sights, err error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	err = r.process.Await(ctx, func() (err error) {
		got, err = r.observe(ctx)
		return err
	})
	return got, err
}

func (r *peerRun) judge(want expectations, got sights) {
	for _, subject := range slices.Sorted(maps.Keys(want)) {
		e := want[subject]
		findings := r.verdicts[e.promise]
		if got[subject] != e.text {
			findings = append(findings, fmt.Sprintf("at %v, after %q: %s: expected %s, found %s",
				time.Since(r.began).Round(pollPause), r.current, subject, quoted(e.text), quoted(got[subject])))
		}
		r.verdicts[e.promise] = findings
	}
}

// converge edits the resources, lets the control plane speak freely, and requires the peer to end up with what that has.
func (r *peerRun) converge(ctx context.Context, edits script, promise string) error {
	if err := r.do(ctx, edits); err != nil {
		return err
	}
	for limit := time.Now().Add(convergeLimit); ; time.Sleep(tick) {
		for _, typ := range xdsTypes {
			if err := r.do(ctx, script{{op: "send", key: key{typ: typ}}}); err != nil {
				return err
			}
		}
		got, err := r.look(ctx)
		if err != nil {
			return err
		}
		if want := r.expectAtTheEnd(promise); time.Now().After(limit) || want.metBy(got) {
			r.current = step{op: "the end"}
			r.judge(want, got)
			return nil
		}
	}
}
