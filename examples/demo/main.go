// Demo shows the fault that Hearth began with, and that it does not happen: a cluster is replaced while it warms, and
// the server goes ready all the same. Run it with "make demo". Everything stays on loopback.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: demo HEARTH CONTROLPLANE (the paths of the two programs)")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// demo is the running parts. After its first error every step does nothing.
type demo struct {
	ctx   context.Context
	dir   string
	admin string // hearth's admin address
	stops []func()
	err   error
}

func run(hearth, controlPlane string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "hearth-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	d := &demo{ctx: ctx, dir: dir, err: os.Mkdir(filepath.Join(dir, "resources"), 0o700)}
	defer d.stop()

	d.say("1. The control plane has the clusters web and api, but withholds the endpoints of api.")
	d.write("resources/web.yaml", cluster("web", "1s"))
	d.write("resources/web-endpoints.yaml", assignment("web", d.backend("web-1"), d.backend("web-2")))
	d.write("resources/api.yaml", cluster("api", "1s"))
	d.write("resources/front.yaml", listener())
	greeting := d.start(controlPlane, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--resources", filepath.Join(dir, "resources"))
	d.write("envoy.yaml", bootstrap(d.port(greeting)))
	d.start(hearth, "-c", filepath.Join(dir, "envoy.yaml"), "--admin-address-path", filepath.Join(dir, "admin"), "--drain-time-s", "1")
	d.until("hearth's admin address", func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, "admin"))
		d.admin = string(text)
		return d.admin != ""
	})
	d.show("/status", `cluster "api" waits for EDS "api".`)

	d.say("\n2. CDS replaces api while it warms. This is what hung Envoy's start for ever.")
	d.write("resources/api.yaml", cluster("api", "2s"))
	d.show("/stats?filter=cluster_modified", "cluster_manager.cluster_modified: 1")
	d.show("/status", "Not ready")

	d.say("\n3. The endpoints of api arrive, and the server goes ready.")
	d.write("resources/api-endpoints.yaml", assignment("api", d.backend("api-1")))
	d.show("/status", "Everything is warm")

	d.say("\n4. Requests reach the backends.")
	front := strings.TrimPrefix(d.show("/listeners", "front::"), "front::")
	for _, path := range []string{"/", "/", "/api", "/", "/"} {
		if d.err == nil {
			var body string
			body, d.err = get(ctx, front+path)
			d.say(fmt.Sprintf("   GET %-4s answered by %s", path, body))
		}
	}

	d.say("\n5. A policy denies /api/admin.")
	if d.err == nil {
		body, err := get(ctx, front+"/api/admin")
		if err == nil {
			d.err = errors.New("the request was let through")
		}
		d.say("   GET /api/admin answered by hearth: " + body)
	}
	d.show("/stats?filter=rbac.denied", "http.front.rbac.denied: 1")
	if d.err != nil {
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		return fmt.Errorf("%w\n%s", d.err, log)
	}
	return nil
}

func (d *demo) say(text string) {
	if d.err == nil {
		fmt.Println(text)
	}
}

// write replaces a file in one step, so that the control plane never reads half of it.
func (d *demo) write(name, text string) {
	if draft := filepath.Join(d.dir, "draft"); d.err == nil {
		d.err = errors.Join(os.WriteFile(draft, []byte(text), 0o600), os.Rename(draft, filepath.Join(d.dir, name)))
	}
}

// backend starts an HTTP server that answers with its name, and returns its port.
func (d *demo) backend(name string) string {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) }))
	d.stops = append(d.stops, s.Close)
	return fmt.Sprint(s.Listener.Addr().(*net.TCPAddr).Port)
}

// start runs a program until the demo ends, and returns its standard output.
func (d *demo) start(program string, args ...string) io.Reader {
	if d.err != nil {
		return nil
	}
	log, err := os.OpenFile(filepath.Join(d.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	d.err = err
	if err != nil {
		return nil
	}
	defer log.Close()
	ctx, cancel := context.WithCancel(d.ctx)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr, cmd.WaitDelay = log, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	stdout, err := cmd.StdoutPipe()
	d.err = errors.Join(err, cmd.Start())
	d.stops = append(d.stops, func() {
		cancel()
		_ = cmd.Wait() // it reports the cancellation
	})
	return stdout
}

// port reads the control plane's first line, which ends with its xDS address.
func (d *demo) port(greeting io.Reader) string {
	if d.err != nil {
		return ""
	}
	line, err := bufio.NewReader(greeting).ReadString('\n')
	if err != nil {
		d.err = fmt.Errorf("the control plane did not start: %w", err)
	}
	return strings.TrimSpace(line[strings.LastIndex(line, ":")+1:])
}

func (d *demo) stop() {
	for i := len(d.stops) - 1; i >= 0; i-- {
		d.stops[i]()
	}
}

func (d *demo) until(what string, holds func() bool) {
	for d.err == nil && !holds() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-d.ctx.Done():
			d.err = fmt.Errorf("waiting for %s: %w", what, context.Cause(d.ctx))
		}
	}
}

// show waits until the first line of an admin page holds the text, then prints and returns that line.
func (d *demo) show(path, text string) (line string) {
	d.until(fmt.Sprintf("%q on %s", text, path), func() bool {
		page, _ := get(d.ctx, d.admin+path) // while not ready, the page comes with an error status
		line, _, _ = strings.Cut(page, "\n")
		return strings.Contains(line, text)
	})
	d.say("   " + line)
	return line
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+url, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s", url, response.Status)
	}
	return string(body), err
}
