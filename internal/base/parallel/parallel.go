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
	step := min(1+n/1024, 16) // neighbours share cache lines, and every worker shares the counter's
	work := func() {
		for end := 0; end < n; {
			end = int(next.Add(int64(step)))
			for i := end - step; i < min(end, n); i++ {
				f(i)
			}
		}
	}
	var wg sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0)) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
}
