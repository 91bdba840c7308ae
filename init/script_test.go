package initmgr_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	initmgr "github.com/hearth/hearth/init"
)

// TestScripts runs testdata/*.txt. Each line is one batch of commands, separated by semicolons; the indented lines
// below it are what must happen when the batch ends. The commands are:
//
//	add NAME PHASE [KIND=TIMEOUT]...  add or replace; the waits begin with the phase; KIND "grace" is a grace
//	remove NAME
//	got NAME KIND                     the wait is satisfied
//	fail NAME KIND                    the wait fails
//	complete NAME GENERATION          complete the Nth generation of the name, stale or not
//	serving NAME                      the name has an older version in service, so giving up only releases it
//	start [TIMEOUT]
//	sleep DURATION                    passes through each deadline on the way
//	pending, timedout                 print the lists
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := &script{t: t, m: initmgr.New(), now: epoch, names: map[string]*name{}}
			for line := range strings.Lines(string(want)) {
				if strings.HasPrefix(line, "  ") {
					continue
				}
				s.out.WriteString(line)
				if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
					for command := range strings.SplitSeq(line, ";") {
						s.run(strings.Fields(command))
					}
					s.settle()
				}
			}
			if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(s.out.String(), "\n")); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

var (
	epoch  = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	phases = map[string]initmgr.Phase{
		"static-primary": initmgr.StaticPrimary, "static-secondary": initmgr.StaticSecondary, "cds": initmgr.FirstCDS,
		"primary": initmgr.Primary, "secondary": initmgr.Secondary, "lds": initmgr.FirstLDS, "listeners": initmgr.Listeners,
	}
)

// script is a minimal owner of a Manager.
type script struct {
	t     *testing.T
	m     *initmgr.Manager
	now   time.Time
	order []string
	names map[string]*name
	out   strings.Builder
}

type name struct {
	tickets  []initmgr.Ticket
	kinds    []string
	timeouts []time.Duration
	serving  bool
}

func (n *name) ticket() initmgr.Ticket { return n.tickets[len(n.tickets)-1] }

func (s *script) say(format string, args ...any) { fmt.Fprintf(&s.out, "  "+format+"\n", args...) }

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return d
}

func (s *script) run(words []string) {
	switch args := words[1:]; words[0] {
	case "add":
		s.add(args[0], phases[args[1]], args[2:])
	case "remove":
		s.m.Remove(s.names[args[0]].ticket().Key)
	case "got", "fail":
		n := s.names[args[0]]
		s.m.Resolve(n.ticket(), slices.Index(n.kinds, args[1]), map[string]error{"fail": errors.New("rejected")}[words[0]])
	case "complete":
		s.say("accepted: %v", s.m.Complete(s.names[args[0]].tickets[args[1][0]-'1']))
	case "serving":
		s.names[args[0]].serving = true
	case "start":
		s.m.Start(s.duration(append(args, "0")[0]), s.now)
	case "sleep":
		end := s.now.Add(s.duration(args[0]))
		for at := s.m.Deadline(); !at.IsZero() && !at.After(end); at = s.m.Deadline() {
			s.now = at
			s.settle()
		}
		s.now = end
	case "pending", "timedout":
		for _, status := range map[string][]initmgr.Status{"pending": s.m.Pending(), "timedout": s.m.TimedOut()}[words[0]] {
			s.say("%s", strings.ReplaceAll(status.String(), "2030-01-01T00:", ""))
		}
	default:
		s.t.Fatalf("unknown command %q", words)
	}
}

func (s *script) add(id string, phase initmgr.Phase, waits []string) {
	if s.names[id] == nil {
		s.names[id], s.order = new(name), append(s.order, id)
	}
	n := s.names[id]
	n.kinds, n.timeouts = nil, nil
	var longest time.Duration
	for _, w := range waits {
		kind, timeout, _ := strings.Cut(w, "=")
		n.kinds, n.timeouts = append(n.kinds, kind), append(n.timeouts, s.duration(timeout))
		longest = max(longest, s.duration(timeout))
	}
	n.tickets = append(n.tickets, s.m.Add(initmgr.Key{Kind: id}, phase, longest, s.now))
}

func (s *script) settle() {
	before := s.m.Phase()
	for {
		for _, id := range s.order {
			switch n := s.names[id]; s.m.Outcome(n.ticket()) {
			case initmgr.GaveUp:
				if n.serving {
					s.m.Release(n.ticket())
					break
				}
				fallthrough
			case initmgr.Satisfied:
				s.m.Complete(n.ticket())
				s.say("%s is warm", id)
			}
		}
		event, ok := s.m.Next(s.now)
		if !ok {
			break
		}
		switch n := s.names[event.Ticket.Kind]; event.Kind {
		case initmgr.Begin:
			s.say("%s begins", event.Ticket.Kind)
			for i, kind := range n.kinds {
				s.m.Await(event.Ticket, initmgr.Wait{Kind: kind, Grace: kind == "grace"}, n.timeouts[i], s.now)
			}
		case initmgr.Expired:
			s.say("%s of %s expires at %v", event.Wait.Kind, event.Ticket.Kind, s.now.Sub(epoch))
		}
	}
	if s.m.Phase() != before {
		s.say("phase: %v at %v", s.m.Phase(), s.now.Sub(epoch))
	}
}
