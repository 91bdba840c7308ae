package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"
)

const (
	beginMark = "<!-- begin: written by the harness -->\n"
	endMark   = "<!-- end -->\n"
	chartFile = "performance.svg"
)

// Table is the run as Markdown, aligned to read well in a terminal too.
func (r *Run) Table() string {
	lines := [][]string{{"Work", "Hearth", "Floor", "Peer", "Ratio", "Target", "Holds"}, make([]string, 7)}
	for _, row := range r.Rows {
		lines = append(lines, row.cells())
	}
	widths := make([]int, len(lines[0]))
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for i, width := range widths {
		lines[1][i] = strings.Repeat("-", width)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "`%s` took %.0f s on %d cores (%s), %s/%s, %s.\n\n", r.Command, r.Seconds, r.Cores, r.CPU, r.OS, r.Arch, r.Go)
	for _, line := range lines {
		for i, cell := range line {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}

func (row Row) cells() []string {
	figure := func(f *Figure) string {
		if f == nil {
			return ""
		}
		return row.Unit.format(Median(f.Samples)) + " " + f.Subject
	}
	var ratio, target, holds string
	if row.Ratio != nil {
		ratio = fraction(*row.Ratio)
		if row.Floor != nil && row.Peer != nil {
			ratio += " of peer"
		}
	}
	if row.Target != nil {
		target, holds = "≤ "+fraction(*row.Target), "yes"
		if row.Short {
			holds = "NO"
		}
	}
	return []string{row.Work, row.Unit.format(Median(row.Hearth)), figure(row.Floor), figure(row.Peer), ratio, target, holds}
}

func fraction(v float64) string {
	if v > 0 && v < 0.06 {
		return "1/" + Grouped(int(math.Round(1/v)))
	}
	return digits(v)
}

// Benchstat is every sample in the format of Go's benchmarks, with the subject as the key "of".
func (r *Run) Benchstat() string {
	var b strings.Builder
	fmt.Fprintf(&b, "goos: %s\ngoarch: %s\ncpu: %s\n", r.OS, r.Arch, r.CPU)
	for _, row := range r.Rows {
		for i, f := range []*Figure{{Samples: row.Hearth}, row.Floor, row.Peer} {
			if f == nil {
				continue
			}
			for _, v := range f.Samples {
				fmt.Fprintf(&b, "Benchmark%s/of=%s 1 %.6g %s\n", row.Name, []string{"hearth", "floor", "peer"}[i], v, row.Unit)
			}
		}
	}
	return b.String()
}

// Save writes results.json, results.txt (for benchstat), table.md and the chart to dir.
func (r *Run) Save(dir string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(
		write(filepath.Join(dir, "results.json"), string(data)+"\n"), write(filepath.Join(dir, "results.txt"), r.Benchstat()),
		write(filepath.Join(dir, "table.md"), r.Table()), r.saveChart(dir),
	)
}

// Publish replaces the marked part of a Markdown page with the table, and the chart beside the page.
func (r *Run) Publish(page string) error {
	before, after, err := ReadPage(page)
	if err != nil {
		return err
	}
	return errors.Join(write(page, before+beginMark+r.Table()+endMark+after), r.saveChart(filepath.Dir(page)))
}

// ReadPage returns what surrounds the marked part of a Markdown page.
func ReadPage(page string) (before, after string, err error) {
	text, err := os.ReadFile(page)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(text), beginMark)
	_, after, found := strings.Cut(rest, endMark)
	if !found {
		return "", "", fmt.Errorf("%s lacks the lines %q and %q", page, beginMark, endMark)
	}
	return before, after, nil
}

func (r *Run) saveChart(dir string) error {
	if len(r.Points) == 0 {
		return nil
	}
	return write(filepath.Join(dir, chartFile), r.Chart())
}

func write(path, text string) error {
	return os.WriteFile(path, []byte(text), 0o644)
}
