package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hearth/hearth/bench/internal/report"
)

const tiny = "-clusters 8 -hosts 3 -small 2 -large 16 -peer-clusters 4 -wide-hosts 20 -pick-hosts 5 -routes 20 -count 1 -changes 6 -requests 40 -window 1ms"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}

// runTiny returns the results, their folder, and the table.
func runTiny(t *testing.T, args ...string) (results report.Run, out, table string) {
	t.Helper()
	out = t.TempDir()
	var stdout strings.Builder
	must(t, run(t.Context(), slices.Concat(strings.Fields(tiny), args, []string{"-out", out}), &stdout, t.Output()))
	must(t, json.Unmarshal([]byte(read(t, out, "results.json")), &results))
	return results, out, stdout.String()
}

func TestEveryRowIsMeasured(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	must(t, os.WriteFile(page, []byte(read(t, "../docs/performance.md")), 0o600))
	results, out, table := runTiny(t, "-docs", page, "-hearth", hearthBinary(t))

	var names []string
	for _, row := range results.Rows {
		name, _, _ := strings.Cut(row.Name, "/")
		names = append(names, name)
		if value := report.Median(row.Hearth); row.Unit == report.CPU && value <= 0 || name == "Rebuilt" && value != 0 {
			t.Errorf("%s (%s) is %v", name, row.Work, value)
		}
		if !strings.Contains(table, row.Work) || !strings.Contains(read(t, out, "results.txt"), "\nBenchmark"+row.Name+"/of=hearth 1 ") {
			t.Errorf("the table or benchstat's file lacks %s (%s)", name, row.Work)
		}
	}
	want := strings.Fields(`Load LoadUsed PeakMemory Scale GRPC ResendSame ResendOther Rebuilt Delta Wide OnDemand LEDS PickRoundRobin PickWeighted
		PickLeastRequest PickRingHash PickAllocations Churn Stats RoundTrip RoundTripHTTP2 Proxy ProxyBulk ProxyIdle ProxyHTTP2 ProxyGRPC
		ProxyPolicies ProxyUnusedFilters ProxyIstioMetrics ProxyHistograms ProxyUnsampled RoutesPrefix RoutesExact Binary BinaryIdle Embed SlowHost
		ProxylessHTTP ProxylessGRPC`)
	if runtime.GOOS != "linux" {
		want = slices.DeleteFunc(want, func(name string) bool {
			return regexp.MustCompile("^(PeakMemory|Proxy|Routes|Binary|Embed)").MatchString(name) && !strings.HasPrefix(name, "Proxyless")
		})
	}
	if diff := cmp.Diff(want, slices.Compact(names)); diff != "" {
		t.Errorf("rows (-want +got):\n%s", diff)
	}
	if !strings.Contains(read(t, page), table) || strings.Count(read(t, filepath.Dir(page), "performance.svg"), "<polyline") != 6 {
		t.Error("the page lacks the table, or the chart its six lines")
	}
}

func TestDeltaVariant(t *testing.T) {
	if results, _, table := runTiny(t, "-variant", "delta", "-rows", "load,wide"); len(results.Rows) != 7 {
		t.Errorf("want the seven rows of load and wide, got\n%s", table)
	}
}

func TestBadInput(t *testing.T) {
	junk := t.TempDir()
	must(t, os.WriteFile(filepath.Join(junk, "cds.pb"), []byte("{}"), 0o600))
	for args, want := range map[string]string{
		"-rows load,lode":        `"lode" is not among load, memory`,
		"-variant rest":          "neither sotw nor delta",
		"-clusters 0":            "-clusters must be from 1",
		"-hosts 1000":            "a mesh has at most",
		"-window 0s":             "must be positive",
		"load":                   "unexpected argument",
		"-docs main.go":          "main.go lacks the lines",
		"-replay " + t.TempDir(): "has no file named *.pb",
		"-replay main.go":        "main.go:",
		"-replay . -peer envoy":  "exclude each other",
		"-replay=":               "the path is empty",
		"-peer=":                 "the command is empty",
		"-replay " + junk:        "cds.pb is not a DiscoveryResponse",
	} {
		out := t.TempDir()
		err := run(t.Context(), append([]string{"-out", out}, strings.Fields(args)...), io.Discard, io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
		if written, _ := os.ReadDir(out); len(written) > 0 {
			t.Errorf("%s: wrote %v over any earlier results", args, written)
		}
	}
}

func TestCommandLineKeepsArgumentsApart(t *testing.T) {
	const want = "go run ./bench -rows load,pick -peer 'envoy --concurrency 1'"
	if got := commandLine([]string{"-rows", "load,pick", "-peer", "envoy --concurrency 1"}); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestHistogramQuantiles(t *testing.T) {
	h := new(histogram)
	for range 98 {
		h.add(10)
	}
	h.add(700)
	h.add(1e9)
	if diff := cmp.Diff([]float64{10, 700, 65535}, []float64{h.quantile(0.5), h.quantile(0.99), h.quantile(1)}); diff != "" {
		t.Error(diff)
	}
}
