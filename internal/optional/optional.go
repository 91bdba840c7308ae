// Package optional reads configuration fields whose absence means a default.
package optional

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Uint32 returns the value of v, or unset if v is nil.
func Uint32(v *wrapperspb.UInt32Value, unset uint32) uint32 {
	if v == nil {
		return unset
	}
	return v.GetValue()
}

// Duration returns the value of d, or unset if d is nil. It stops at 0 and at 50 years, so that sums of a few durations
// cannot overflow.
func Duration(d *durationpb.Duration, unset time.Duration) time.Duration {
	if d == nil {
		return unset
	}
	return min(max(d.AsDuration(), 0), 50*365*24*time.Hour)
}
