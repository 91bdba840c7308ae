package xds_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/xds"
)

func TestF8_DeltaReconnectKeepsTheWildcard(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		p.send(cds, "red=1")
		p.restart()
		p.expect(request{Type: cds, Held: versions{"red": "1"}})
		p.send(cds, "blue=1")
		w.saw("first red=1", "blue=1")
	})
}

func TestF9_NewStreamSubscribesToEveryName(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		watch(t, c, lds, rawOptions{Wildcard: true})
		routes := watch(t, c, rds, rawOptions{Names: list{"web"}})
		p.send(lds, "front=1")
		p.send(rds, "web=1")
		p.restart()
		p.expect(request{Type: lds, Version: "v1", Held: versions{"front": "1"}},
			request{Type: rds, Version: "v2", Names: list{"web"}, Held: versions{"web": "1"}})
		p.send(lds, "front=1")
		p.send(rds, "web=2")
		routes.saw("first web=1", "web=2")
	})
}

func TestF10_ACKListsEveryName(t *testing.T) {
	variant(t, false, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), rds, rawOptions{Names: list{"web"}})
		p.send(rds, "web=1")
		p.heard()
		w.Subscribe("api")
		p.expect(request{Type: rds, Version: "v1", Nonce: "n1", Names: list{"api", "web"}})
		p.send(rds, "web=2")
		p.expect(request{Type: rds, Version: "v2", Nonce: "n2", Names: list{"api", "web"}})
	})
}

func TestF11_RemovalIsNotAnUnsubscription(t *testing.T) {
	variant(t, true, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), eds, rawOptions{Names: list{"red"}})
		p.send(eds, "red=1")
		p.heard()
		p.send(eds, "-red")
		p.expect(request{Type: eds, Nonce: "n2"})
		p.restart()
		p.expect(request{Type: eds, Names: list{"red"}})
		p.send(eds, "red=1")
		w.saw("first red=1", "-red", "red=1")
	})
}

func TestF12_ReceivesWhileSendIsBlocked(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		deaf := make(chan struct{})
		p.SetDeaf(deaf)
		c, big := p.client(xds.Options{}), strings.Repeat("x", 100<<10)
		names := watch(t, c, eds, rawOptions{})
		for i := range 5 { // far more than flow control lets through
			names.Subscribe(fmt.Sprint(i, big))
			pass(time.Millisecond)
		}
		w := watch(t, c, eds, rawOptions{Names: list{"red"}})
		for i := range 40 {
			p.send(eds, fmt.Sprint("red=", big, i))
		}
		equal(t, "the last response arrived", w.holds()["red"] == big+"39", true)
		equal(t, "answers wait", c.Status().Pending >= 40, true)
		close(deaf)
		answered := map[string]bool{}
		for _, r := range p.heard() {
			answered[r.Nonce] = true
		}
		delete(answered, "")
		equal(t, "nonces answered", len(answered), 40)
	})
}

func TestF13_RepeatedNACKsArePaced(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		c := p.client(xds.Options{})
		w := watch(t, c, cds, rawOptions{Wildcard: true})
		p.send(cds, "red=1")
		p.send(cds, "red=bad")
		nacks := 0
		for end := time.Now().Add(30 * time.Second); time.Now().Before(end); pass(10 * time.Millisecond) {
			for _, r := range p.heard() {
				if r.Error != "" {
					nacks++
					p.send(cds, "red=bad")
				}
			}
		}
		if nacks < 25 || nacks > 35 {
			t.Errorf("%d NACKs in 30 s, want about one a second", nacks)
		}
		equal(t, "held", w.holds(), versions{"red": "1"})
		equal(t, "log lines", strings.Count(p.logged(), "red: is bad"), 1)
		equal(t, "NACKs in the status", len(c.Status().NACKs), 1)
		p.send(cds, "red=2")
		equal(t, "held", w.holds(), versions{"red": "2"})
		last := p.last()
		equal(t, "the last answer", list{last.Nonce, last.Error}, list{fmt.Sprint("n", p.count), ""})
	})
}

func TestF14_BadResourceIsRejectedAlone(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		p.send(cds, "spoilt=1")
		p.heard()
		p.send(cds, "spoilt=bad", "never=bad too", "blue=1")
		p.expect(request{Type: cds, Version: "v1", Nonce: "n2", Error: "spoilt: is bad; never: is bad too"})
		equal(t, "held", w.holds(), versions{"spoilt": "1", "blue": "1"})
		equal(t, "errors, which do not echo the callback's", len(w.errors()), 0)

		p.restart()
		p.expect(request{Type: cds, Held: versions{"spoilt": "", "blue": "1"}})
		p.send(cds, "spoilt=1", "blue=1")
		w.saw("first spoilt=1", "blue=1 never=bad too spoilt=bad", "-never blue spoilt=1")
	})
}

func TestF16_ResponseBeyondGRPCDefaultLimit(t *testing.T) {
	both(t, func(t *testing.T, p *plane) {
		w := watch(t, p.client(xds.Options{}), cds, rawOptions{Wildcard: true})
		var specs list
		for i := range 2100 {
			specs = append(specs, fmt.Sprint("c", i, "=", strings.Repeat("x", 2500)))
		}
		p.send(cds, specs...)
		equal(t, "clusters", len(w.holds()), 2100)
	})
}
