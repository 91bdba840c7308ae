// Package parallel spreads the resources of one update over the processors.
package parallel

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// For calls f for each index below n, on all processors, and returns when every call has.
func For(n int, f func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			f(i)
		}
	}
	var wg sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0)) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
}
