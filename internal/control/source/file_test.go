package source_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/control/source"
	"github.com/hearth/hearth/internal/test/bubble"
	"github.com/hearth/hearth/xds"
)

func listing(names ...string) string {
	text := "resources: ["
	for _, name := range names {
		text += fmt.Sprintf(`{"@type": %s, name: %q},`, cds, name)
	}
	return text + "]"
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

func openFile(t *testing.T, path string) *xds.Client {
	s := newSet(t, source.Options{}, "")
	s.Start()
	c, _ := open(t, s, "path_config_source: {path: %q}", path)
	return c
}

func TestFileIsReloaded(t *testing.T) {
	for name, update := range map[string]func(t *testing.T, path, text string){
		"in place": write,
		"rename": func(t *testing.T, path, text string) {
			write(t, path+".new", text)
			check(t, os.Rename(path+".new", path))
		},
		"as Kubernetes does": func(t *testing.T, path, text string) {
			version, data := t.TempDir(), filepath.Join(filepath.Dir(path), "..data")
			write(t, filepath.Join(version, "cds.yaml"), text)
			check(t, os.Symlink(version, data+"_tmp"))
			check(t, os.Rename(data+"_tmp", data))
			if err := os.Symlink("..data/cds.yaml", path); !errors.Is(err, os.ErrExist) {
				check(t, err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "cds.yaml")
				update(t, path, listing("a", "b"))
				f := follow(t, openFile(t, path))
				check(t, f.holds(t, "a b"))
				update(t, path, listing("b", "c", "d"))
				pass(time.Second)
				check(t, f.holds(t, "b c d"))
				update(t, path, listing())
				pass(time.Second)
				check(t, f.holds(t, ""))
			})
		})
	}
}

func TestBadFileLosesNothing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "cds.yaml")
		write(t, path, listing("a"))
		c := openFile(t, path)
		f := follow(t, c)
		check(t, f.holds(t, "a"))
		for text, want := range map[string]string{
			"":                "is empty",
			"resorces: []":    "cds.yaml:1",
			listing(""):       "resources[0]: has no name",
			listing("a", "a"): "a: duplicate",
			`resources: [{"@type": type.googleapis.com/envoy.config.core.v3.Node}]`: "resources[0]: has type",
		} {
			write(t, path, text)
			pass(time.Second)
			err := f.holds(t, "a")
			mentions(t, err, want)
			equal(t, "is a stream failure", errors.Is(err, xds.ErrStream), false)
		}
		check(t, os.Remove(path))
		pass(time.Second)
		mentions(t, f.holds(t, "a"), "no such file")
		mentions(t, follow(t, c, "other").holds(t, ""), "no such file")
		write(t, path, listing("b"))
		pass(time.Second)
		check(t, f.holds(t, "b"))
	})
}

func TestFileAnswersEachName(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "cds.yaml")
		write(t, path, listing("a", "b"))
		f := follow(t, openFile(t, path), "a")
		check(t, f.holds(t, "a"))
		f.Subscribe("b", "absent")
		held, removed, _ := f.state()
		equal(t, "held and removed", append([]string{held}, removed...), []string{"a b", "absent"})
		write(t, path, listing("absent"))
		pass(time.Second)
		check(t, f.holds(t, "absent"))
	})
}
