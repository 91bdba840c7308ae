// Package testrig holds what the tests of presence and of its stores share.
package testrig

import (
	"sync"
	"testing"
	"time"
)

// Eventually waits until check returns "", and otherwise fails with what it
// last returned. The deadline is long only for the sake of a busy machine.
func Eventually(t testing.TB, check func() string) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(25 * time.Millisecond) {
		late := time.Now().After(deadline)
		problem := check()
		if problem == "" {
			return
		}
		if late {
			t.Fatal(problem)
		}
	}
}

// Together runs subtests all at once. They mostly wait for leases, and
// t.Parallel would run only as many as there are processors.
func Together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}
