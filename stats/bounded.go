package stats

import (
	"strings"
	"sync"
)

// Overflow stands for the values of a label that a [Bounded] has no room for.
const Overflow = "other"

// maxValueSize is the longest value that a [Bounded] admits.
const maxValueSize = 256

// Bounded limits the values of a label that clients choose, so that they cannot make statistics without end. It suits any
// goroutine, and must not be copied once used.
type Bounded struct {
	// Max is how many values are admitted.
	Max int

	mu   sync.Mutex
	seen map[string]string
}

// Value returns the text if it is among the first Max values and has at most 256 bytes, and otherwise [Overflow].
func (b *Bounded) Value(text string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if kept, known := b.seen[text]; known {
		return kept
	}
	if len(b.seen) >= b.Max || len(text) > maxValueSize {
		return Overflow
	}
	if b.seen == nil {
		b.seen = map[string]string{}
	}
	text = strings.Clone(text) // it may be a part of a request's whole head
	b.seen[text] = text
	return text
}
