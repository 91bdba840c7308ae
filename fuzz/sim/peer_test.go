package sim

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
)

// TestMain makes the test binary a peer, if that is its first argument. Its second is the start timeout.
func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		*histories /= 5
	}
	if flag.Arg(0) != "peer" {
		os.Exit(m.Run())
	}
	bootstrap := must(server.LoadBootstrap(flag.Arg(slices.Index(flag.Args(), "-c") + 1)))
	srv := must(server.New(bootstrap, server.Options{Filters: proxy.Filters(proxy.Options{}), StartTimeout: must(time.ParseDuration(flag.Arg(1)))}))
	fmt.Println(srv.Start(context.Background()))
	select {} // it is killed
}

func TestPlayJudgesAPeer(t *testing.T) {
	h := must(ParseHistory("short", `put cds a eds=x timeout=0s
		send cds
		put cds a dns=d
		send cds
		put dns d hosts=12
		put lds m port=81
		send lds
		put lds m port=81 lack
		send lds`))
	for _, c := range []struct {
		name, startTimeout string
		slack              time.Duration
		tried, broken      string
	}{
		{"sound", "0s", 10 * time.Second, "S1 S2 S3 S4 S5 U2 U6 U8", ""},
		{"early", "1ms", 500 * time.Millisecond, "S2 S3 S5 U6", "S2 S5"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			h := h
			if c.broken != "" { // it is seen to be ready while the first response is awaited
				h.script = script{{op: "sleep", span: time.Second}}
			}
			verdicts, err := Peer{Command: fmt.Sprintf("%q peer %s", must(os.Executable()), c.startTimeout), Slack: c.slack}.Play(t.Context(), h)
			if err != nil {
				t.Fatal(err)
			}
			tried := slices.Sorted(maps.Keys(verdicts))
			broken := slices.DeleteFunc(slices.Clone(tried), func(promise string) bool { return verdicts[promise] == nil })
			if strings.Join(tried, " ") != c.tried || strings.Join(broken, " ") != c.broken {
				t.Errorf("verdicts are %q, want %s tried and %q broken", verdicts, c.tried, c.broken)
			}
		})
	}
}

func TestPlayTellsWhyAPeerEnded(t *testing.T) {
	_, err := Peer{Command: `sh -c 'echo no such flag; exit 2'`}.Play(t.Context(), History{})
	if err == nil || !strings.Contains(err.Error(), "no such flag") {
		t.Errorf("the error is %v", err)
	}
}

func TestOnlyPlayableScriptsAreHistories(t *testing.T) {
	if all, err := Histories(); err != nil || len(all) == 0 {
		t.Errorf("%d histories: %v", len(all), err)
	}
	for text, want := range map[string]string{
		"put cds a checked": "only the simulation", "put cds a timeout=soon": "soon", "put lds m port=80": "[81 82]",
		"put cds a eds=w": "[x y z]", "static cds a": "cluster p", "put eds x hosts=9": "1 to 4", "jump": "unknown step", "# a comment\n": "has no step",
	} {
		if _, err := ParseHistory("mine.txt", text); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "mine.txt") {
			t.Errorf("%q: the error is %v, want the file and %q", text, err, want)
		}
	}
}
