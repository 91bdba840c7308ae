// Command play plays the simulation's scripted histories to any binary that takes Envoy's flags, and gives a verdict for each
// promise. It exits with 1 if one is broken. See docs/testing.md.
//
//	go run ./fuzz/play -peer bin/hearth [SCRIPT...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth/hearth/fuzz/sim"
)

// atOnce is how many copies of a peer run together. They mostly sleep.
const atOnce = 12

func main() {
	var commands []string
	var peer sim.Peer
	flag.Func("peer", "the `command` of a binary that takes Envoy's flags; repeatable", func(command string) error {
		commands = append(commands, command)
		return nil
	})
	flag.StringVar(&peer.CapFlag, "cap-flag", "", "the peer's `flag` for a start timeout, such as --start-timeout (default: play without one)")
	flag.DurationVar(&peer.Slack, "slack", 2*time.Second, "how long the peer may differ from the model")
	flag.Parse()
	if err := run(commands, peer, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "play:", err)
		os.Exit(1)
	}
}

func run(commands []string, peer sim.Peer, paths []string) error {
	if len(commands) == 0 {
		return errors.New("name a binary with -peer")
	}
	histories, err := load(paths)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var failures []error
	for _, command := range commands {
		peer.Command = command
		verdicts, errs := make([]sim.Verdicts, len(histories)), make([]error, len(histories))
		var group errgroup.Group
		group.SetLimit(atOnce)
		for i, h := range histories {
			group.Go(func() error {
				verdicts[i], errs[i] = peer.Play(ctx, h)
				return nil
			})
		}
		_ = group.Wait() // each has its own error
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := report(command, histories, verdicts, errs); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", command, err))
		}
	}
	return errors.Join(failures...)
}

func load(paths []string) (histories []sim.History, err error) {
	if len(paths) == 0 {
		return sim.Histories()
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		h, err := sim.ParseHistory(path, string(text))
		if err != nil {
			return nil, err
		}
		histories = append(histories, h)
	}
	return histories, nil
}

// report prints a table of histories and promises, and then the findings. It returns an error unless all went well.
func report(command string, histories []sim.History, verdicts []sim.Verdicts, errs []error) error {
	all, details := sim.Verdicts{}, ""
	for i, h := range histories {
		if errs[i] != nil {
			details += fmt.Sprintf("%s could not be played: %v\n", h.Name, errs[i])
		}
		for _, promise := range slices.Sorted(maps.Keys(verdicts[i])) {
			all[promise] = append(all[promise], verdicts[i][promise]...)
			for _, finding := range verdicts[i][promise] {
				details += fmt.Sprintf("%s, %s: %s\n", h.Name, promise, finding)
			}
		}
	}
	promises, table := slices.Sorted(maps.Keys(all)), tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(name string, v sim.Verdicts) {
		fmt.Fprint(table, name)
		for _, promise := range promises {
			fmt.Fprint(table, "\t", verdict(v, promise))
		}
		fmt.Fprintln(table)
	}
	fmt.Fprintf(table, "%s\nhistory\t%s\n", command, strings.Join(promises, "\t"))
	for i, h := range histories {
		row(h.Name, verdicts[i])
	}
	row("all", all)
	fmt.Fprintf(table, "\n%s\n", details)
	if err := table.Flush(); err != nil || details == "" {
		return err
	}
	return errors.New("a promise is broken, or a history could not be played")
}

func verdict(v sim.Verdicts, promise string) string {
	switch findings, tried := v[promise]; {
	case !tried:
		return "-"
	case len(findings) > 0:
		return "BROKEN"
	}
	return "kept"
}
