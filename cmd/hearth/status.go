package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

var errNotReady = errors.New("not ready")

// status prints a running server's answer to "why is it not ready?".
func status(args []string, stdout io.Writer) error {
	set := flag.NewFlagSet("hearth status", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	admin := set.String("admin", "", "the server's admin `address`: HOST:PORT, or the path of a unix socket")
	timeout := set.Duration("timeout", 10*time.Second, "how long to wait for the answer")
	switch err := set.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(stdout, "Usage:\n  hearth status --admin ADDRESS\n\nFlags:\n%s", flagList(set))
		return err
	case err != nil:
		return fmt.Errorf("%w; see hearth status --help", err)
	case *admin == "" || set.NArg() > 0:
		return errors.New("usage: hearth status --admin ADDRESS")
	}
	response, err := adminClient(*admin, *timeout).Get("http://localhost/status")
	if err != nil {
		return fmt.Errorf("no answer from %s: %w", *admin, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusServiceUnavailable {
		return fmt.Errorf("%s answers /status with %q: is it Hearth's admin address?", *admin, response.Status)
	}
	if _, err := io.Copy(stdout, response.Body); err != nil {
		return fmt.Errorf("reading from %s: %w", *admin, err)
	}
	if response.StatusCode != http.StatusOK {
		return errNotReady
	}
	return nil
}

// adminClient sends every request to the admin address.
func adminClient(admin string, timeout time.Duration) *http.Client {
	network, address := adminAddress(admin)
	return &http.Client{Timeout: timeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}}
}

func adminAddress(text string) (network, address string) {
	if rest, ok := strings.CutPrefix(text, "http://"); ok {
		return "tcp", strings.TrimSuffix(rest, "/")
	}
	if rest, ok := strings.CutPrefix(text, "unix:"); ok {
		return "unix", strings.TrimPrefix(rest, "//")
	}
	if strings.Contains(text, "/") || !strings.Contains(text, ":") {
		return "unix", text
	}
	return "tcp", text
}
