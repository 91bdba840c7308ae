// Bench measures Hearth beside its floors and peers, and prints one table with each ratio and its target. See
// docs/harness.md for its flags, and docs/performance.md for the method.
//
// Usage, from within the module:
//
//	go run ./bench [flags]
//
// It exits with 1 if a measurement fails, and with -check also if a row falls short of its target.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hearth/hearth/bench/internal/report"
)

func main() {
	playRole()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func groups() []group {
	return []group{
		{"load", (*suite).load},
		{"memory", onLinux((*suite).memory)},
		{"scale", (*suite).scale},
		{"grpc", (*suite).grpc},
		{"resend", (*suite).resend},
		{"delta", (*suite).delta},
		{"wide", (*suite).wide},
		{"ondemand", (*suite).onDemand},
		{"leds", (*suite).leds},
		{"pick", (*suite).pick},
		{"churn", (*suite).churn},
		{"stats", (*suite).stats},
		{"roundtrip", (*suite).roundTrip},
		{"proxy", onLinux((*suite).proxy)},
		{"http2", onLinux((*suite).proxyHTTP2)},
		{"filters", onLinux((*suite).filters)},
		{"routes", onLinux((*suite).routes)},
		{"footprint", onLinux((*suite).footprint)},
		{"slowhost", (*suite).slowHost},
		{"proxyless", (*suite).proxyless},
	}
}

// suite is one run.
type suite struct {
	config
	results  report.Run
	scratch  string // a folder that is removed at the end
	began    time.Time
	progress io.Writer
	group    string         // the one being measured
	profiles map[string]int // how many each group has written
	stops    []func()       // of what it has started
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parseFlags(args, stdout)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.out, 0o750); err != nil {
		return err
	}
	s := &suite{config: c, began: time.Now(), progress: stderr, profiles: map[string]int{}, results: report.Run{
		Command: commandLine(args), Hosts: c.hosts,
		Go: runtime.Version(), OS: runtime.GOOS, Arch: runtime.GOARCH, CPU: processor(), Cores: runtime.GOMAXPROCS(0),
	}}
	if s.scratch, err = os.MkdirTemp("", "hearth-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.scratch)

	var failures []error
	visits := schedule(c.groups, min(c.count, maxVisits))
	for i, v := range visits {
		s.group = v.name
		s.say("step %d of %d", i+1, len(visits))
		if err := s.measure(ctx, v); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if errors.Is(err, errors.ErrUnsupported) {
			s.say("skipped: %v", err)
		} else if err != nil {
			s.say("failed: %v", err)
			failures = append(failures, fmt.Errorf("%s: %w", v.name, err))
		}
	}
	if len(s.results.Rows) == 0 && len(failures) > 0 {
		return errors.Join(failures...) // the results of an earlier run stay
	}
	s.results.Seconds = time.Since(s.began).Seconds()
	fmt.Fprint(stdout, s.results.Table())
	if err := errors.Join(append(failures, s.results.Save(c.out))...); err != nil {
		return err
	}
	fmt.Fprintf(stderr, "wrote %s and results.txt\n", filepath.Join(c.out, "results.json"))
	if c.docs != "" {
		if err := s.results.Publish(c.docs); err != nil {
			return err
		}
	}
	if c.check && slices.ContainsFunc(s.results.Rows, func(r report.Row) bool { return r.Short }) {
		return errors.New("a row falls short of its target")
	}
	return nil
}

// commandLine is what a shell needs to repeat the run.
func commandLine(args []string) string {
	line := "go run ./bench"
	for _, arg := range args {
		if strings.ContainsAny(arg, " \t\n'\"\\$`*?[#~&|;<>()") {
			arg = shellQuote(arg)
		}
		line += " " + arg
	}
	return line
}

func (s *suite) say(format string, args ...any) {
	fmt.Fprintf(s.progress, "%4.0fs %-9s %s\n", time.Since(s.began).Seconds(), s.group, fmt.Sprintf(format, args...))
}

// repeat runs the steps in turn, count times, so that a change in the machine's speed falls on all of them alike.
func (s *suite) repeat(ctx context.Context, what string, count int, steps ...func() error) error {
	s.say("%s, %d times", what, count)
	for range count {
		for _, step := range steps {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := step(); err != nil {
				return fmt.Errorf("%s: %w", what, err)
			}
		}
	}
	return nil
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if name := field(string(info), "model name"); name != "" {
		return name
	}
	return "unknown processor"
}

// field finds the value of a line "key: value".
func field(text, key string) string {
	for line := range strings.Lines(text) {
		if k, v, _ := strings.Cut(line, ":"); strings.TrimSpace(k) == key {
			return strings.TrimSpace(v)
		}
	}
	return ""
}
