package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const explainUsage = "hearth explain --admin ADDRESS [flags] URL"

// explain prints what a running server would do with a request.
func explain(args []string, stdout io.Writer) error {
	set, form := flag.NewFlagSet("hearth explain", flag.ContinueOnError), url.Values{"format": {"text"}}
	set.SetOutput(io.Discard)
	admin := set.String("admin", "", "the server's admin `address`: HOST:PORT, or the path of a unix socket")
	timeout := set.Duration("timeout", 10*time.Second, "how long to wait for the answer")
	for name, usage := range map[string]string{
		"method":   "the request's `method`, by default GET",
		"header":   "a header `line`, as NAME: VALUE; may be repeated",
		"listener": "the `name` of the listener, if the URL's host and port do not choose it",
		"peer":     "the `URI` in the client's certificate, which implies TLS",
		"source":   "the client's IP `address`",
		"alpn":     "the `protocols` that a TLS client offers, with commas",
	} {
		set.Func(name, usage, func(value string) error {
			form.Add(name, value)
			return nil
		})
	}
	err := set.Parse(args)
	if err == nil && set.NArg() > 0 { // flags may follow the URL too
		form.Set("url", set.Arg(0))
		err = set.Parse(set.Args()[1:])
	}
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(stdout, "Usage:\n  %s\n\nFlags:\n%s", explainUsage, flagList(set))
		return err
	case err != nil:
		return fmt.Errorf("%w; see hearth explain --help", err)
	case *admin == "" || !form.Has("url") || set.NArg() > 0:
		return errors.New("usage: " + explainUsage)
	}
	response, err := adminClient(*admin, *timeout).PostForm("http://localhost/explain", form)
	if err != nil {
		return fmt.Errorf("no answer from %s: %w", *admin, errors.Unwrap(err))
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return fmt.Errorf("reading from %s: %w", *admin, err)
	case response.StatusCode == http.StatusBadRequest:
		return errors.New(strings.TrimSpace(string(answer)))
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s answers /explain with %q: is it Hearth's admin address?", *admin, response.Status)
	}
	_, err = stdout.Write(answer)
	return err
}
