package main

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hearth/hearth/bench/internal/report"
)

func TestPeers(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("measuring another process needs Linux")
	}
	hearth, slow := hearthBinary(t), filepath.Join(t.TempDir(), "a slow one")
	must(t, os.WriteFile(slow, []byte("#!/bin/sh\nsleep 0.3\nexec \"$@\"\n"), 0o700))
	for _, variant := range []string{"sotw", "delta"} {
		results, _, table := runTiny(t, "-hearth", hearth, "-variant", variant, "-peer", hearth+" --concurrency 1", "-peer", "'"+slow+"' "+hearth)
		if len(results.Rows) != 18 {
			t.Fatalf("want nine rows for each peer, got\n%s", table)
		}
		for _, row := range results.Rows {
			if report.Median(row.Hearth) <= 0 || row.Peer == nil || report.Median(row.Peer.Samples) <= 0 {
				t.Errorf("%s (%s) lacks a figure:\n%s", row.Name, row.Work, table)
			}
		}
		if ready := results.Rows[10]; ready.Unit != report.Time || ready.Peer.Samples[0] < 0.3e9 {
			t.Errorf("the second peer's time to ready leaves out its sleep:\n%s", table)
		}
	}

	for command, want := range map[string]string{
		"false":                    "false: the proxy did not become ready: the process has ended: exit status 1",
		"sh -c 'exec sleep 60' sh": "did not become ready: context deadline exceeded",
	} {
		args := slices.Concat(strings.Fields(tiny), []string{"-out", t.TempDir(), "-hearth", hearth, "-timeout", "3s", "-peer", command})
		if err := run(t.Context(), args, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", command, err, want)
		}
	}
}
