package httpio

import (
	"context"
	"testing"
)

func TestEveryWatchOfASharedContextIsCalledUnlessStopped(t *testing.T) {
	inner, cancel := context.WithCancel(t.Context())
	ctx, calls := Share(inner), make(chan string, 4)
	watch := func(name string) ContextWatch { return Watch(ctx, new(func() { calls <- name })) }
	if !watch("stopped").Stop() {
		t.Error("a watch could not be stopped in time")
	}
	watches := []ContextWatch{watch("first"), watch("second")}
	cancel()
	called := map[string]bool{<-calls: true, <-calls: true}
	watches = append(watches, watch("late"))
	called[<-calls] = true
	if !called["first"] || !called["second"] || !called["late"] {
		t.Errorf("called: %v", called)
	}
	for i, w := range watches {
		if w.Stop() {
			t.Errorf("watch %d claims to be stopped after its call", i)
		}
	}
}
