package xds

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"time"
)

const (
	maxErrorText = 4096
	maxAnswers   = 4096 // of one type that wait to be sent; older ones are dropped, since their nonces are stale
	maxNACKs     = 16   // in a Status

	// A NACK that repeats the last waits, longer each time. Some servers send nothing more until they have it, so the
	// longest wait is also how late a correction can be.
	firstRepeatDelay = 100 * time.Millisecond
	maxRepeatDelay   = time.Second
	repeatWindow     = 10 * time.Second

	// stuckTime is how long a callback may hold back an answer, and so the next response, from other watches of its type.
	stuckTime = 5 * time.Second
)

// answer is the ACK or NACK of one response. It is ready once every watch has judged that response.
type answer struct {
	serial         uint64
	nonce, version string
	at             time.Time
	heartbeat      bool   // the response held nothing else, so its version is not taken
	fault          string // empty for an ACK
}

// lastNACK is what paces the repeats of a type's NACK.
type lastNACK struct {
	fault, version string
	sent           time.Time
	delay          time.Duration // before a repeat
	logged         time.Time
}

func truncate(text string) string {
	if len(text) > maxErrorText {
		return strings.ToValidUTF8(text[:maxErrorText], "") + "...(truncated)"
	}
	return text
}

func (a *answer) reject(why string) {
	why = strings.ToValidUTF8(why, "?")
	switch {
	case a.fault == "":
		a.fault = truncate(why)
	case len(a.fault) <= maxErrorText && !strings.Contains("; "+a.fault+"; ", "; "+why+"; "):
		a.fault = truncate(a.fault + "; " + why)
	}
}

func (k *kind) expectAnswer(a *answer) {
	if len(k.answers) >= maxAnswers {
		k.popAnswer()
	}
	k.answers = append(k.answers, a)
}

func (k *kind) popAnswer() {
	k.answers[0] = nil
	k.answers = k.answers[1:]
}

// reject puts a fault in the answers to a run of responses. With no response to blame, the NACK is a late one.
func (k *kind) reject(why string, first, last uint64) {
	if first == 0 {
		k.rejectLate(why)
		return
	}
	k.inexact = true
	i, _ := slices.BinarySearchFunc(k.answers, first, func(a *answer, serial uint64) int { return cmp.Compare(a.serial, serial) })
	for ; i < len(k.answers) && k.answers[i].serial <= last; i++ {
		k.answers[i].reject(why)
	}
}

// rejectLate rejects what has already been acknowledged. Servers heed only the latest nonce.
func (k *kind) rejectLate(why string) {
	k.accepted, k.inexact = "", true
	if !k.answered {
		return
	}
	if len(k.answers) == 0 {
		k.expectAnswer(&answer{serial: k.serial, nonce: k.nonce, version: k.received, at: time.Now()})
	}
	k.answers[len(k.answers)-1].reject(why)
}

// ready says whether the answer at position i exists and can be sent.
func (k *kind) ready(i int) bool {
	if i >= len(k.answers) {
		return false
	}
	for serial := range k.awaiting {
		if serial <= k.answers[i].serial {
			return false
		}
	}
	return true
}

// skipStuck stops waiting for the watches that have held back the oldest answer for too long.
func (k *kind) skipStuck(now time.Time, wake *time.Time) {
	if len(k.watches) < 2 || len(k.answers) == 0 || k.ready(0) || notYet(k.answers[0].at.Add(stuckTime), now, wake) {
		return
	}
	for _, w := range k.watches {
		if w.behind(k.answers[0].serial) {
			w.stuck = true
			w.stopAwaiting()
		}
	}
	k.c.later(slog.LevelWarn, "an xDS callback is stuck; responses are answered without it", "type", k.typ.URL)
}

// repeatIfSilent repeats the last NACK without a version, if a server that answered NACKs has stopped. It may have gone
// back to the version that they carry, and cannot know that the good part of the rejected one is in use.
func (k *kind) repeatIfSilent(now time.Time, wake *time.Time) {
	if !k.echoDue.IsZero() && !notYet(k.echoDue, now, wake) {
		k.echoDue = time.Time{}
		k.rejectLate(k.lastNACK.fault)
	}
}

func (k *kind) repeats(a *answer, now time.Time) bool {
	p := k.lastNACK
	return a.fault != "" && now.Sub(p.sent) < repeatWindow &&
		(a.fault == p.fault || !k.c.opts.Delta && a.version != "" && a.version == p.version)
}

// nextAnswer removes and returns the answer to send now, or nil.
func (k *kind) nextAnswer(now time.Time, wake *time.Time) *answer {
	k.skipStuck(now, wake)
	k.repeatIfSilent(now, wake)
	for k.ready(0) {
		a := k.answers[0]
		repeat := k.repeats(a, now)
		if repeat && k.ready(1) && k.repeats(k.answers[1], now) {
			k.popAnswer() // or a server that answers every NACK would keep two in flight
			continue
		}
		urgent := k.ready(1) || !k.c.opts.Delta && len(k.touched) > 0
		if repeat && !urgent && notYet(k.lastNACK.sent.Add(k.lastNACK.delay), now, wake) {
			return nil
		}
		k.popAnswer()
		if a.fault != "" {
			k.noteNACK(a, repeat, now)
		}
		return a
	}
	return nil
}

func (k *kind) noteNACK(a *answer, repeat bool, now time.Time) {
	p, c := &k.lastNACK, k.c
	if !repeat || now.Sub(p.logged) >= time.Minute {
		p.logged = now
		c.later(slog.LevelWarn, "rejected xDS configuration", "type", k.typ.URL, "version", a.version, "error", a.fault)
	}
	if repeat {
		p.delay = min(2*p.delay, maxRepeatDelay)
	} else {
		p.delay = firstRepeatDelay
	}
	if repeat && a.version == p.version && a.nonce == k.nonce && k.accepted != "" {
		k.echoDue = now.Add(resendTime)
	}
	p.fault, p.version, p.sent = a.fault, a.version, now

	nacks := slices.DeleteFunc(c.status.NACKs, func(n NACK) bool { return n.TypeURL == k.typ.URL && n.Message == a.fault })
	nacks = append(nacks, NACK{Time: now, TypeURL: k.typ.URL, Version: a.version, Message: a.fault})
	c.status.NACKs = slices.Delete(nacks, 0, max(0, len(nacks)-maxNACKs))
}
