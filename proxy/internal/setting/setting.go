// Package setting reads the small values that the configurations of several filters share.
package setting

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/upstream"
)

// forever stands for any longer duration, so that sums of durations cannot overflow.
const forever = 50 * 365 * 24 * time.Hour

// Duration reads a duration, or returns unset if there is none. A negative one rejects the resource.
func Duration(r lds.Report, field string, d *durationpb.Duration, unset time.Duration) time.Duration {
	if d == nil {
		return unset
	}
	if d.AsDuration() < 0 {
		r.Fail(field, fmt.Errorf("%v is negative", d.AsDuration()))
	}
	return Clamp(d.AsDuration())
}

// Clamp brings a duration into the range in which a few can be added.
func Clamp(d time.Duration) time.Duration { return min(max(d, 0), forever) }

// Text reads a data source of at most limit bytes.
func Text(source *corev3.DataSource, limit int) (string, error) {
	text := source.GetInlineString() + string(source.GetInlineBytes())
	if name := source.GetEnvironmentVariable(); name != "" {
		var ok bool
		if text, ok = os.LookupEnv(name); !ok {
			return "", fmt.Errorf("the environment has no variable %q", name)
		}
	}
	if name := source.GetFilename(); name != "" {
		file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // or a named pipe would wait for a writer
		if err != nil {
			return "", err
		}
		defer file.Close()
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
			return "", cmp.Or(err, fmt.Errorf("%q is not a regular file", name))
		}
		data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
		if err != nil {
			return "", err
		}
		text = string(data)
	}
	if len(text) > limit {
		return "", fmt.Errorf("longer than the limit of %d bytes", limit)
	}
	return text, nil
}

// Chance is a probability, in millionths.
type Chance uint64

// Always is the chance of 1.
const Always Chance = 1e6

// NewChance converts a fraction. Nil is [Always].
func NewChance(p *typev3.FractionalPercent) Chance {
	switch n := Chance(p.GetNumerator()); {
	case p == nil:
		return Always
	case p.GetDenominator() == typev3.FractionalPercent_MILLION:
		return n
	case p.GetDenominator() == typev3.FractionalPercent_TEN_THOUSAND:
		return n * 100
	default:
		return n * 10000
	}
}

// Hit draws once.
func (c Chance) Hit() bool { return c >= Always || rand.N(Always) < c }

// Bool reads a flag, or returns unset if there is none.
func Bool(v *wrapperspb.BoolValue, unset bool) bool {
	if v == nil {
		return unset
	}
	return v.GetValue()
}

// Count reads a number, or returns unset if there is none.
func Count(v *wrapperspb.UInt32Value, unset int) int {
	if v == nil {
		return unset
	}
	return int(min(v.GetValue(), 1<<31-1))
}

// Subset prepares the criteria of metadata_match fields. Later ones override earlier ones, key by key.
func Subset(matches ...*corev3.Metadata) *upstream.Subset {
	fields := map[string]*structpb.Value{}
	for _, m := range matches {
		maps.Copy(fields, m.GetFilterMetadata()["envoy.lb"].GetFields())
	}
	if len(fields) == 0 {
		return nil
	}
	return upstream.NewSubset(&structpb.Struct{Fields: fields})
}

// Weighted is a list from which to choose by weight.
type Weighted[T any] struct {
	items []T
	ends  []uint64 // running sums of the weights
}

// Add appends an item.
func (w *Weighted[T]) Add(weight uint32, item T) {
	w.items, w.ends = append(w.items, item), append(w.ends, w.Total()+uint64(weight))
}

// Total is the sum of the weights.
func (w *Weighted[T]) Total() uint64 {
	if len(w.ends) == 0 {
		return 0
	}
	return w.ends[len(w.ends)-1]
}

// At returns the item whose share holds n modulo the total, which must not be 0.
func (w *Weighted[T]) At(n uint64) T {
	i, _ := slices.BinarySearch(w.ends, n%w.Total()+1)
	return w.items[i]
}

// Backoff is Envoy's exponential back-off with full jitter.
type Backoff struct{ Base, Max time.Duration }

// NewBackoff reads the two intervals. The longer defaults to ten times the base.
func NewBackoff(r lds.Report, base, limit *durationpb.Duration, defaultBase time.Duration) Backoff {
	b := Backoff{Base: Duration(r, "base_interval", base, defaultBase)}
	if b.Max = Duration(r, "max_interval", limit, 10*min(b.Base, forever/10)); b.Max < b.Base {
		r.Fail("max_interval", fmt.Errorf("%v is less than the base interval", b.Max))
	}
	return b
}

// Delay returns the wait before a retry, the first being 1.
func (b Backoff) Delay(retry int) time.Duration {
	ceiling := b.Base
	for ; retry > 1 && 0 < ceiling && ceiling < b.Max; retry-- {
		ceiling *= 2
	}
	return rand.N(min(ceiling, b.Max) + 1)
}

// Sleep waits for d, and reports whether ctx lasted.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
