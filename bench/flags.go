package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/hearth/hearth/bench/internal/mesh"
	"github.com/hearth/hearth/bench/internal/report"
)

type config struct {
	groups                              []group
	clusters, hosts, small, large       int
	peerClusters, wideHosts, pickHosts  int
	count, changes, churnRate, requests int
	routeCount                          int
	peerCommands                        []string
	window, timeout                     time.Duration
	useDelta, profile, check            bool
	out, docs, replayPath, hearthBinary string
}

// parseFlags writes the usage text to help, if that is asked for.
func parseFlags(args []string, help io.Writer) (config, error) {
	var c config
	var names []string
	for _, g := range groups() {
		names = append(names, g.name)
	}
	set := flag.NewFlagSet("bench", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	numbers := []struct {
		value       *int
		name, usage string
		standard    int
	}{
		{&c.clusters, "clusters", "clusters in the mesh", 10_000},
		{&c.hosts, "hosts", "hosts in each cluster", 10},
		{&c.small, "small", "clusters in the small mesh of scale and delta", 100},
		{&c.large, "large", "clusters in the large mesh of scale", 100_000},
		{&c.peerClusters, "peer-clusters", "clusters in the mesh of grpc", 1000},
		{&c.wideHosts, "wide-hosts", "hosts in the one cluster of wide; leds has ten times as many, and a tenth", 10_000},
		{&c.pickHosts, "pick-hosts", "hosts in the cluster of pick and churn", 100},
		{&c.routeCount, "routes", "routes in the virtual host of routes", 10_000},
		{&c.count, "count", "samples of each figure; load, wide, pick and roundtrip take as many on each of as many visits (at most 5), and the slowest figures take at most 3", 5},
		{&c.changes, "changes", "host changes in a sample of delta", 1000},
		{&c.churnRate, "churn", "host changes a second during churn", 500},
		{&c.requests, "requests", "requests in a sample of roundtrip and proxy", 20_000},
	}
	for _, n := range numbers {
		set.IntVar(n.value, n.name, n.standard, n.usage)
	}
	rows := set.String("rows", strings.Join(names, ","), "the `groups` of rows to measure")
	variant := set.String("variant", "sotw", "the `protocol`, sotw or delta, where a row does not name one")
	set.DurationVar(&c.window, "window", 100*time.Millisecond, "length of a sample of pick; one of churn is ten times that")
	set.DurationVar(&c.timeout, "timeout", 2*time.Minute, "longest wait for a load or an update to take effect")
	set.Func("replay", "measure only a cold load of the recording, /config_dump or xDS cache at this `path`", func(path string) error {
		if path == "" {
			return errors.New("the path is empty")
		}
		c.replayPath = path
		return nil
	})
	set.Func("peer", "measure this `command`, a binary that takes Envoy's flags, beside Hearth's; repeatable; other groups only with -rows", func(command string) error {
		if strings.TrimSpace(command) == "" {
			return errors.New("the command is empty")
		}
		c.peerCommands = append(c.peerCommands, command)
		return nil
	})
	set.StringVar(&c.hearthBinary, "hearth", "", "the hearth `binary`, for the groups that run it (default: build it)")
	set.StringVar(&c.out, "out", "bench/out", "the `folder` for results")
	set.StringVar(&c.docs, "docs", "", "rewrite the table in this `page`, and the chart beside it")
	set.BoolVar(&c.profile, "profile", false, "write profiles of Hearth's measured work to the results folder")
	set.BoolVar(&c.check, "check", false, "exit with 1 if a row falls short of its target")

	err := set.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		set.SetOutput(help)
		set.Usage()
	}
	if err != nil {
		return c, err
	}
	for _, n := range numbers {
		if *n.value < 1 || *n.value > mesh.MaxHosts {
			return c, fmt.Errorf("-%s must be from 1 to %d", n.name, mesh.MaxHosts)
		}
	}
	c.useDelta = *variant == "delta"
	switch {
	case set.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q", set.Arg(0))
	case !c.useDelta && *variant != "sotw":
		return c, fmt.Errorf("-variant: %q is neither sotw nor delta", *variant)
	case c.replayPath != "" && c.peerCommands != nil:
		return c, errors.New("-peer and -replay exclude each other: another process could not be kept from dialling what the recording names")
	case c.window <= 0 || c.timeout <= 0:
		return c, errors.New("-window and -timeout must be positive")
	case max(c.clusters, c.small, c.large, c.peerClusters)*c.hosts > mesh.MaxHosts:
		return c, fmt.Errorf("a mesh has at most %d hosts: lower -hosts, -clusters or -large", mesh.MaxHosts)
	}
	for name := range strings.SplitSeq(*rows, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return c, fmt.Errorf("-rows: %q is not among %s", name, strings.Join(names, ", "))
		}
		c.groups = append(c.groups, groups()[i])
	}
	if c.peerCommands != nil {
		var named []group
		set.Visit(func(f *flag.Flag) {
			if f.Name == "rows" {
				named = c.groups
			}
		})
		c.groups = append(named, group{"peers", onLinux((*suite).peers)})
	}
	if c.replayPath != "" {
		c.groups = []group{{"replay", (*suite).replay}}
	}
	if c.docs != "" {
		_, _, err = report.ReadPage(c.docs)
	}
	return c, err
}
