package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// proxy is the hearth process, seen through its admin interface.
type proxy struct {
	process *exec.Cmd
	admin   http.Client
}

// start returns when the proxy is ready. The names of its log and admin socket begin with the prefix.
func (p *proxy) start(ctx context.Context, binary, prefix, bootstrap string) error {
	log, err := os.Create(prefix + ".log")
	if err != nil {
		return err
	}
	defer log.Close()
	process := exec.Command(binary, "--config-yaml", bootstrap, "--drain-time-s", "20")
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	p.process = process
	p.admin = http.Client{Timeout: patience, Transport: &http.Transport{
		MaxConnsPerHost: 1, // so that it counts the same in each measurement
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", prefix+"-admin")
		},
	}}
	return p.awaitText(ctx, "/ready", "LIVE", true)
}

// stop expects SIGTERM to end the process with status 0.
func (p *proxy) stop() error {
	if p.process == nil {
		return nil
	}
	stuck := time.AfterFunc(patience, func() { _ = p.process.Process.Signal(syscall.SIGQUIT) }) // logs the goroutines
	defer stuck.Stop()
	if err := errors.Join(p.process.Process.Signal(syscall.SIGTERM), p.process.Wait()); err != nil {
		return fmt.Errorf("stopping the proxy: %w", err)
	}
	return nil
}

func (p *proxy) page(path string) (string, error) {
	response, err := p.admin.Get("http://localhost" + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: status %d: %s", path, response.StatusCode, body)
	}
	return string(body), err
}

func (p *proxy) awaitText(ctx context.Context, path, text string, present bool) error {
	return await(ctx, path, func() error {
		page, err := p.page(path)
		if err == nil && strings.Contains(page, text) != present {
			err = fmt.Errorf("it has %q: %t", text, !present)
		}
		return err
	})
}

func (p *proxy) awaitStat(ctx context.Context, name string, value int) error {
	return p.awaitText(ctx, "/stats?filter=^"+name+"$", fmt.Sprintf("%s: %d\n", name, value), true)
}

// stats returns those whose names match a regular expression.
func (p *proxy) stats(filter string) (map[string]int, error) {
	page, err := p.page("/stats?filter=" + filter)
	values := map[string]int{}
	for line := range strings.Lines(page) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if n, err := strconv.Atoi(value); err == nil {
			values[name] = n
		}
	}
	if err == nil && len(values) == 0 {
		err = fmt.Errorf("no statistic matches %s", filter)
	}
	return values, err
}

func (p *proxy) checkNoRejections() error {
	rejections, err := p.stats("update_rejected$")
	for name, n := range rejections {
		if n > 0 {
			err = errors.Join(err, fmt.Errorf("%s is %d", name, n))
		}
	}
	return err
}

// address returns where an active listener accepts.
func (p *proxy) address(listener string) (string, error) {
	page, err := p.page("/listeners")
	for line := range strings.Lines(page) {
		if address, ok := strings.CutPrefix(strings.TrimSpace(line), listener+"::"); ok {
			return address, nil
		}
	}
	return "", errors.Join(err, fmt.Errorf("listener %s is not active", listener))
}

// usage is what a proxy holds at rest.
type usage struct{ heap, goroutines, files int }

// heapSlack allows for what only grows to a peak, such as maps and the runtime's records of goroutines.
const heapSlack = 256 << 10

func (u usage) within(before usage) error {
	if u.heap > before.heap+heapSlack || u.goroutines > before.goroutines || u.files > before.files {
		return fmt.Errorf("%+v grew to %+v", before, u)
	}
	return nil
}

// measure takes the least of each figure over several garbage collections, which the reading itself brings about. The
// first two only empty the pools of buffers.
func (p *proxy) measure(ctx context.Context) (usage, error) {
	least := usage{math.MaxInt, math.MaxInt, math.MaxInt}
	for collections, last := 0, 0; collections < 8; {
		stats, err := p.stats("^server")
		err = errors.Join(err, ctx.Err())
		if err != nil {
			return usage{}, err
		}
		live := stats["server.memory_live"]
		if live == 0 {
			return usage{}, errors.New("server.memory_live is missing")
		}
		if live == last {
			continue
		}
		files, err := openFiles(p.process.Process.Pid)
		if err != nil {
			return usage{}, err
		}
		collections, last = collections+1, live
		least = usage{min(least.heap, live), min(least.goroutines, stats["server.goroutines"]), min(least.files, files)}
	}
	return least, nil
}

func openFiles(pid int) (int, error) {
	if entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)); err == nil {
		return len(entries), nil
	}
	list, err := exec.Command("lsof", "-n", "-P", "-F", "f", "-p", strconv.Itoa(pid)).Output() // macOS
	return strings.Count(string(list), "\nf"), err
}
