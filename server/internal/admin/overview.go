package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"

	initmgr "github.com/hearth/hearth/init"
	"github.com/hearth/hearth/internal/base/order"
	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/control/warm"
)

// The overview stays the same size however large the mesh is.
const (
	shownEntries  = 50
	shownClusters = 100
	shownHosts    = 20
	shownNACKs    = 10
	shownText     = 1000 // bytes of one message
)

// overview answers "why is it not ready?", for the home page and for /status alike.
type overview struct {
	Ready             bool
	State             adminv3.ServerInfo_State
	Node, Version     string
	Headline          string
	Phases, Slowest   []span
	Pending, TimedOut shortList[entry]
	Closed, Skipped   shortList[string]
	Failures          []failure
	Streams           []stream
	NACKs             []nack
	Clusters          shortList[cluster]
	Search            string
}

// shortList is the first few of many.
type shortList[T any] struct {
	Items []T
	Total int
}

// More is how many are not shown.
func (l shortList[T]) More() int { return l.Total - len(l.Items) }

// span is a bar on the timeline of start-up.
type span struct {
	Name        string
	Took        time.Duration
	Left, Width float64 // percent of the whole
	Running     bool
}

type entry struct {
	Name     string
	Age      time.Duration
	Blocking bool
	Waits    []string
}

type stream struct {
	Name, State, LastResponse, LastError string
	Connected                            bool
}

type nack struct {
	Age                    time.Duration
	Type, Version, Message string
}

func (h *handler) overview(search string) overview {
	now, info, progress := time.Now(), h.server.Info(), h.server.Progress()
	o := overview{
		Ready: info.GetState() == Live, State: info.GetState(), Node: info.GetNode().GetId(), Version: info.GetVersion(), Search: search,
		Pending: entries(progress.Pending, now), TimedOut: entries(progress.TimedOut, now), Clusters: h.clusterHealth(search),
		Failures: h.recentFailures(),
	}
	o.Closed, o.Skipped = notices(progress.Notices)
	o.Phases, o.Slowest = timeline(progress, now)
	o.Streams, o.NACKs = streams(h.server.Streams(), now)
	o.Headline = headline(o, progress)
	return o
}

func headline(o overview, p warm.Progress) string {
	switch {
	case o.State == adminv3.ServerInfo_DRAINING:
		return "The server is shutting down, or was told to fail its health check."
	case o.Ready && o.Closed.Total > 0:
		return fmt.Sprintf("Serving, with %s of the configuration closed to traffic.", count(o.Closed.Total, "part"))
	case o.Ready && o.TimedOut.Total > 0:
		return fmt.Sprintf("Start-up ended without %s.", count(o.TimedOut.Total, "resource"))
	case o.Ready && o.Pending.Total > 0:
		return fmt.Sprintf("Serving, with %s still warming.", count(o.Pending.Total, "update"))
	case o.Ready:
		return "Everything is warm."
	}
	blockers := slices.DeleteFunc(slices.Clone(p.Pending), func(s initmgr.Status) bool { return !s.Blocking || !s.Started })
	if len(blockers) == 0 {
		return fmt.Sprintf("Start-up is in the phase %q.", p.Phase)
	}
	first := blockers[0]
	text := first.Key.String()
	if i := slices.IndexFunc(first.Waits, func(w initmgr.WaitStatus) bool { return !w.GaveUp }); i >= 0 {
		text += " waits for " + initmgr.Key{Kind: first.Waits[i].Kind, Name: first.Waits[i].Name}.String()
	}
	if len(blockers) > 1 {
		text += ", and " + count(len(blockers)-1, "other resource") + " must warm too"
	}
	if i := slices.IndexFunc(o.Streams, func(s stream) bool { return !s.Connected }); i >= 0 {
		text += "; " + o.Streams[i].Name + " is not connected"
	}
	return clip(text) + "."
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func clip(text string) string {
	if len(text) > shownText {
		text = text[:shownText] + "…"
	}
	return oneLine(text)
}

// round keeps about three digits.
func round(d time.Duration) time.Duration {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	default:
		return d.Round(time.Millisecond)
	}
}

func entries(list []initmgr.Status, now time.Time) shortList[entry] {
	short := shortList[entry]{Total: len(list)}
	for _, s := range list[:min(len(list), shownEntries)] {
		e := entry{Name: clip(s.Key.String()), Age: round(now.Sub(s.Since)), Blocking: s.Blocking && s.Started}
		for _, text := range waitTexts(s) {
			e.Waits = append(e.Waits, clip(text))
		}
		short.Items = append(short.Items, e)
	}
	return short
}

func notices(all []warm.Notice) (closed, skipped shortList[string]) {
	for _, n := range all {
		list := &skipped
		if n.Closed {
			list = &closed
		}
		list.Total++
		if len(list.Items) < shownEntries {
			list.Items = append(list.Items, clip(n.String()))
		}
	}
	return closed, skipped
}

func timeline(p warm.Progress, now time.Time) (phases, slowest []span) {
	if len(p.Timeline) == 0 {
		return nil, nil
	}
	start, end := p.Timeline[0].At, now
	if p.Phase == initmgr.Ready {
		end = p.Timeline[len(p.Timeline)-1].At
	}
	bar := func(name string, from time.Time, took time.Duration) span {
		whole := float64(max(end.Sub(start), 1))
		return span{Name: name, Took: round(took), Left: 100 * float64(from.Sub(start)) / whole, Width: 100 * float64(took) / whole}
	}
	for i, phase := range p.Timeline {
		if i+1 < len(p.Timeline) {
			phases = append(phases, bar(phase.Phase.String(), phase.At, p.Timeline[i+1].At.Sub(phase.At)))
		} else if phase.Phase != initmgr.Ready {
			phases = append(phases, bar(phase.Phase.String(), phase.At, now.Sub(phase.At)))
			phases[i].Running = true
		}
	}
	for _, w := range p.Slowest {
		slowest = append(slowest, bar(clip(w.Key.String()), w.Began, w.Took))
	}
	return phases, slowest
}

func streams(statuses []source.Status, now time.Time) (list []stream, nacks []nack) {
	for _, s := range statuses {
		row := stream{Name: clip(s.Name), State: "not connected", LastResponse: "none", Connected: s.Connected}
		switch {
		case s.Connected && s.Failover:
			row.State = "connected to the failover"
		case s.Connected:
			row.State = "connected"
		}
		if s.FromCache {
			row.State += ", serving from the cache"
		}
		if !s.LastResponse.IsZero() {
			row.LastResponse = round(now.Sub(s.LastResponse)).String() + " ago"
		}
		if s.LastError != nil {
			row.LastError = clip(s.LastError.Error())
		}
		if len(list) < shownEntries {
			list = append(list, row)
		}
		for _, n := range s.NACKs {
			nacks = append(nacks, nack{round(now.Sub(n.Time)), clip(n.TypeURL[strings.LastIndex(n.TypeURL, ".")+1:]), clip(n.Version), clip(n.Message)})
		}
	}
	order.Stable(nacks, func(a, b nack) int { return cmp.Compare(a.Age, b.Age) })
	return list, nacks[:min(len(nacks), shownNACKs)]
}
