package localratelimit

import (
	"testing"
	"time"

	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/test/bubble"
)

func TestTokensComeEvenlyUpToTheSize(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		b := newBucketSpec(&typev3.TokenBucket{MaxTokens: 3, TokensPerFill: wrapperspb.UInt32(2), FillInterval: durationpb.New(4 * time.Second)}, config.NewReport()).new()
		expect := func(remaining uint64, wait time.Duration) {
			t.Helper()
			if gotRemaining, gotWait := b.level(); gotRemaining != remaining || gotWait != wait {
				t.Errorf("got %d tokens and a wait of %v, want %d and %v", gotRemaining, gotWait, remaining, wait)
			}
		}
		b.take(3)
		expect(0, 2*time.Second)
		time.Sleep(2 * time.Second)
		expect(1, 0)
		b.take(-100)
		expect(3, 0)
		time.Sleep(time.Hour)
		expect(3, 0)
	})
}
