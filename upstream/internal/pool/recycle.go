package pool

import (
	"io"
	"sync"

	"github.com/hearth/hearth/internal/net/httpio"
)

var transfers = sync.Pool{New: func() any { return new(transfer) }}

// Recycle implements [httpio.Recycler].
func (x *transfer) Recycle() bool {
	if x.end != io.EOF || x.repeated || !httpio.Recycle(x.body) { //nolint:errorlint // Read stores io.EOF itself
		return false
	}
	*x = transfer{}
	transfers.Put(x)
	return true
}
