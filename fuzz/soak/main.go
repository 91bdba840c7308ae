// Soak runs the hearth binary under steady traffic while everything around it changes: the control plane is killed and
// restarted; clusters, endpoints, listeners and certificates churn; backends come and go. One proxy uses
// state-of-the-world xDS and another delta, side by side. Then a third is replaced by new processes on its port.
//
// It exits with 1 if a request fails, or if the heap, goroutines or file descriptors of a proxy do not end where they
// began. Run it from inside the module:
//
//	go run ./fuzz/soak -duration 2m
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

func main() {
	duration := flag.Duration("duration", 2*time.Minute, "how long traffic and churn go on")
	binary := flag.String("binary", "", "the hearth binary (default: build it)")
	plane := flag.String("control-plane", "", "be the control plane on this unix `socket`; the soak starts itself this way")
	flag.Parse()
	var err error
	if *plane != "" {
		err = servePlane(*plane, os.Stdin)
	} else {
		err = soak(*binary, *duration)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func soak(binary string, duration time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	if binary == "" {
		binary = filepath.Join(dir, "hearth")
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/hearth/hearth/cmd/hearth").CombinedOutput(); err != nil {
			return errors.Join(fmt.Errorf("building hearth: %w\n%s", err, out), os.RemoveAll(dir))
		}
	}

	fmt.Printf("soaking for %v, after %v of warm-up\n", duration, warmUp)
	rigs := []*rig{newRig("sotw", "GRPC", dir), newRig("delta", "DELTA_GRPC", dir)}
	errs := make([]error, len(rigs))
	var running sync.WaitGroup
	for i, r := range rigs {
		running.Go(func() {
			if err := r.run(ctx, binary, duration); err != nil {
				errs[i] = fmt.Errorf("%s: %w", r.name, err)
			}
		})
	}
	running.Wait()
	report(os.Stdout, rigs)
	summary, err := restarts(ctx, binary, dir, max(duration/4, 10*time.Second))
	fmt.Println(summary)
	if err := errors.Join(append(errs, err)...); err != nil {
		return fmt.Errorf("%w\nthe logs are in %s", err, dir)
	}
	fmt.Println("PASS")
	return os.RemoveAll(dir)
}
