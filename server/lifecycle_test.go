package server_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hearth/hearth/server"
)

var adminPages = []string{
	"/", "/status", "/ready", "/init_dump", "/server_info", "/clusters", "/clusters?format=json", "/listeners",
	"/config_dump?include_eds", "/stats", "/stats/prometheus",
}

// visitAdmin asks for every page, and makes the changes that leave the listeners open.
func (r *rig) visitAdmin() {
	for _, path := range adminPages {
		if status, body := r.admin("GET", path); status != http.StatusOK && status != http.StatusServiceUnavailable {
			r.t.Errorf("%s: status %d: %s", path, status, body)
		}
	}
	for _, path := range []string{"/healthcheck/fail", "/healthcheck/ok", "/drain_listeners?graceful"} {
		r.wantAnswer("POST", path, http.StatusOK, "OK\n")
	}
}

// stages are the points in a server's life at which it can be stopped.
var stages = map[string]func(*rig){
	"new":              func(r *rig) { r.build(everything) },
	"warming clusters": func(r *rig) { r.start(everything); r.set(cds, edsCluster("red", "0s", sdsSocket)) },
	"warming listener": func(r *rig) { r.start(everything); r.set(cds); r.set(lds, httpListener("front", 80)) },
	"ready": func(r *rig) {
		r.start(everything)
		r.set(cds)
		r.set(lds, httpListener("front", 80))
		r.add(rds, routes("front", "red"))
	},
}

// Each call begins once those before it have returned or blocked, or else all begin at once. The bubble fails if one hangs,
// or if a goroutine is left.
func TestStartShutdownAndCloseInAnyOrder(t *testing.T) {
	for stage, reach := range stages {
		for _, order := range []string{"SDC", "SCD", "DSC", "DCS", "CSD", "CDS", "SSDD", "SSCC"} {
			for _, together := range []bool{false, true} {
				t.Run(fmt.Sprint(stage, "/", order, "/", together), func(t *testing.T) {
					inBubble(t, func(t *testing.T, r *rig) {
						reach(r)
						var calls sync.WaitGroup
						for _, call := range order {
							calls.Go(func() { r.call(call) })
							calls.Go(r.visitAdmin)
							if !together {
								synctest.Wait()
							}
						}
						calls.Wait()
						r.wantClosed()
					})
				})
			}
		}
	}
}

func (r *rig) call(which rune) {
	switch which {
	case 'S':
		if err := r.srv.Start(context.Background()); err != nil && !errors.Is(err, server.ErrClosed) {
			r.t.Errorf("Start: %v", err)
		}
	case 'D':
		if err := r.srv.Shutdown(context.Background()); err != nil {
			r.t.Errorf("Shutdown: %v", err)
		}
	case 'C':
		r.srv.Close()
	}
}

func (r *rig) wantClosed() {
	r.t.Helper()
	if err := r.srv.Start(context.Background()); !errors.Is(err, server.ErrClosed) {
		r.t.Errorf("Start of a closed server: %v", err)
	}
	same(r.t, "answer", "refused", r.get(80))
	r.visitAdmin()
	r.wantAnswer("GET", "/ready", http.StatusServiceUnavailable, "DRAINING")
	r.wantReady(false)
	same(r.t, "clusters", nil, r.srv.Clusters())
}

func TestStartDoesNotCallADrainingServerReady(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		stages["ready"](r)
		client := must(r.net.Dial(t.Context(), "tcp", "127.0.0.1:80"))
		defer client.Close()
		fmt.Fprint(client, "POST / HTTP/1.1\r\n") // a request under way keeps Shutdown waiting
		synctest.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- r.srv.Shutdown(ctx) }()
		synctest.Wait()
		if err := r.srv.Start(t.Context()); !errors.Is(err, server.ErrClosed) {
			t.Errorf("Start while draining: %v", err)
		}
		cancel()
		if err := <-stopped; !errors.Is(err, context.Canceled) {
			t.Errorf("Shutdown: %v", err)
		}
	})
}
