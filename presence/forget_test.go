package presence_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/presence"
)

func TestForget(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := openBolt(t)
		owner := &link{Store: store}
		a, b := track(t, owner, presence.Options{Instance: "a"}), track(t, store, presence.Options{Instance: "b"})
		connect(t, a, newNode("stays", "", ""))
		connect(t, a, newNode("dp", "", ""))()
		closeOnA := connect(t, a, newNode("dp", "", ""))
		settle()
		closeOnB := connect(t, b, newNode("dp", "", "")) // not stored yet
		must(t, b.Forget(t.Context(), presence.Key{ID: "dp"}))
		if n, found := b.Get("dp"); found {
			t.Errorf("Get = %+v", n)
		}
		owner.expire(t) // a writes its open streams again
		wantStatuses(t, a, statuses{"stays": online})

		connect(t, b, newNode("dp", "", ""))()
		wantStatuses(t, a, statuses{"stays": online, "dp": offline})
		closeOnA()
		closeOnB()
		settle()
		wantHistory(t, a, "dp", "b:closed")
		must(t, a.Forget(t.Context(), presence.Key{ID: "dp"}))
		must(t, a.Forget(t.Context(), presence.Key{ID: "never seen"}))
		wantStatuses(t, b, statuses{"stays": online})
		if count := stored(t, store); count != 1 {
			t.Errorf("%d records are stored", count)
		}
	})
}

func TestForgetWaitsForTheStore(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := &link{Store: openBolt(t)}
		tracker, key := track(t, store, presence.Options{}), presence.Key{ID: "dp"}
		connect(t, tracker, newNode("dp", "", ""))()
		settle()
		store.refuse.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second+time.Millisecond)
		defer cancel()
		if err := tracker.Forget(ctx, key); !errors.Is(err, errDown) {
			t.Errorf("Forget = %v", err)
		}
		time.AfterFunc(time.Second, func() { store.refuse.Store(false) })
		must(t, tracker.Forget(t.Context(), key))
		wantStatuses(t, tracker, statuses{})
		must(t, tracker.Close())
		if err := tracker.Forget(t.Context(), key); !errors.Is(err, presence.ErrClosed) {
			t.Errorf("Forget = %v", err)
		}
	})
}
