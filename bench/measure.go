package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// cost is what this process spent on some work. Times are in nanoseconds.
type cost struct{ cpu, wall, allocations float64 }

// spent measures work on all threads, the collector's and the kernel's share included.
func spent(work func() error) (cost, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	cpu, start := cpuClock(unix.CLOCK_PROCESS_CPUTIME_ID), time.Now()
	err := work()
	c := cost{cpu: cpuClock(unix.CLOCK_PROCESS_CPUTIME_ID) - cpu, wall: float64(time.Since(start))}
	runtime.ReadMemStats(&after)
	c.allocations = float64(after.Mallocs - before.Mallocs)
	return c, err
}

// profiled is spent for Hearth's own work, of which -profile keeps a CPU profile.
func (s *suite) profiled(work func() error) (cost, error) {
	if s.profile {
		s.profiles[s.group]++
		file, err := os.Create(filepath.Join(s.out, fmt.Sprintf("%s-cpu-%d.prof", s.group, s.profiles[s.group])))
		if err != nil {
			return cost{}, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return cost{}, err
		}
		defer pprof.StopCPUProfile()
	}
	return spent(work)
}

func (s *suite) profileHeap() error {
	if !s.profile {
		return nil
	}
	file, err := os.Create(filepath.Join(s.out, s.group+"-heap.prof"))
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}

func cpuClock(id int32) float64 {
	var t unix.Timespec
	_ = unix.ClockGettime(id, &t) // fails only for a process that has gone, whose work then fails too
	return float64(t.Nano())
}

// processCPU reads the clock that Linux's clock_getcpuclockid would name. /proc counts only in steps of 10 ms.
func processCPU(pid int) float64 { return cpuClock(int32(^pid<<3 | 2)) }

// peakMemory is the largest that a process's resident set has been, in bytes.
func peakMemory(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	kB, err := strconv.ParseFloat(strings.TrimSuffix(field(string(status), "VmHWM"), " kB"), 64)
	return kB * 1024, err
}

// liveHeap collects, twice so that sync.Pools empty, and returns the bytes in use. It also hands free memory back, so
// that what is measured next pays for its pages as a new process would.
func liveHeap() float64 {
	runtime.GC()
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
