package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/hearth/hearth/internal/test/peer"
)

// reserveCore keeps this process, and the helpers that it starts, off one core until the group ends. It returns a wrapper that
// gives a proxy that core and no other. With one core, nothing is reserved.
func (s *suite) reserveCore() (alone func(launcher) launcher, err error) {
	var all, own unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil || all.Count() < 2 {
		return func(start launcher) launcher { return start }, err
	}
	rest, core := all, firstCore(&all)
	rest.Clear(core)
	own.Set(core)
	return func(start launcher) launcher {
		return func(ctx context.Context, address string) (*peer.Process, error) {
			runtime.LockOSThread() // a child takes after the thread that starts it
			defer runtime.UnlockOSThread()
			if err := unix.SchedSetaffinity(0, &own); err != nil {
				return nil, err
			}
			process, err := start(ctx, address)
			return process, errors.Join(err, unix.SchedSetaffinity(0, &rest))
		}
	}, s.confine(&rest, &all)
}

// shareCore keeps this process, and all that it starts, on one core until the group ends.
func (s *suite) shareCore() error {
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return err
	}
	one.Set(firstCore(&all))
	return s.confine(&one, &all)
}

func firstCore(cores *unix.CPUSet) (core int) {
	for !cores.IsSet(core) {
		core++
	}
	return core
}

func (s *suite) confine(cores, afterwards *unix.CPUSet) error {
	s.atEnd(func() {
		_ = confineThreads(afterwards) // it has just worked with fewer
		runtime.SetDefaultGOMAXPROCS() // which counts the cores that the threads may use
	})
	runtime.GOMAXPROCS(cores.Count())
	return confineThreads(cores)
}

func confineThreads(cores *unix.CPUSet) error {
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if failure := unix.SchedSetaffinity(id, cores); !errors.Is(failure, unix.ESRCH) { // it may have ended
			err = errors.Join(err, failure)
		}
	}
	return err
}
