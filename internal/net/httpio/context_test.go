package httpio

import (
	"context"
	"errors"
	"io"
	"testing"
)

func TestEveryWatchOfASharedContextIsCalledUnlessStopped(t *testing.T) {
	for name, begin := range map[string]func() (context.Context, context.CancelCauseFunc){
		"NewContext": func() (context.Context, context.CancelCauseFunc) { return NewContext(context.Background()) },
		"Share": func() (context.Context, context.CancelCauseFunc) {
			inner, cancel := context.WithCancelCause(t.Context())
			return Share(inner), cancel
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := begin()
			calls := make(chan string, 5)
			watch := func(name string) ContextWatch { return Watch(ctx, new(func() { calls <- name })) }
			if !watch("stopped").Stop() {
				t.Error("a watch could not be stopped in time")
			}
			watches := []ContextWatch{watch("first"), watch("second"), watch("third")}
			cancel(io.ErrClosedPipe)
			called := map[string]bool{<-calls: true, <-calls: true, <-calls: true}
			watches = append(watches, watch("late"))
			called[<-calls] = true
			if !called["first"] || !called["second"] || !called["third"] || !called["late"] {
				t.Errorf("called: %v", called)
			}
			if cause := context.Cause(ctx); !errors.Is(cause, io.ErrClosedPipe) {
				t.Errorf("the cause is %v", cause)
			}
			for i, w := range watches {
				if w.Stop() {
					t.Errorf("watch %d claims to be stopped after its call", i)
				}
			}
		})
	}
}

func TestAWatchFollowsTheContextThatItWasGiven(t *testing.T) {
	type key struct{}
	shared, cancel := NewContext(context.Background())
	shorter, cancelShorter := context.WithCancel(shared)
	calls := make(chan string, 3)
	watch := func(ctx context.Context, name string) ContextWatch { return Watch(ctx, new(func() { calls <- name })) }
	longer := watch(context.WithoutCancel(shared), "longer")
	watch(shorter, "shorter")
	if watch(context.WithValue(shared, key{}, 1), "equal").place == nil {
		t.Error("a value hides the shared context")
	}
	cancelShorter()
	first := <-calls
	cancel(nil)
	if second := <-calls; first != "shorter" || second != "equal" || !longer.Stop() {
		t.Errorf("called %s, then %s", first, second)
	}
}
