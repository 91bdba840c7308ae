package pool

import (
	"io"
	"sync"

	"github.com/hearth/hearth/internal/net/httpio"
)

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// Recycle implements [httpio.Recycler].
func (x *exchange) Recycle() bool {
	if x.end != io.EOF || x.repeated || !httpio.Recycle(x.body) { //nolint:errorlint // Read stores io.EOF itself
		return false
	}
	*x = exchange{}
	exchanges.Put(x)
	return true
}
