package source_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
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
				pass(map[bool]time.Duration{true: 3 * time.Second, false: time.Second}[name == "in place"])
				check(t, f.holds(t, "b c d"))
				update(t, path, listing())
				pass(3 * time.Second)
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
		pass(3 * time.Second)
		check(t, f.holds(t, "b"))
	})
}

func TestProtobufFilesAreReadLikeBootstraps(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "cds.PB_TEXT")
		write(t, path, "\ufeffresources {["+cds+`] {name: "a"}}`)
		f := follow(t, openFile(t, path))
		check(t, f.holds(t, "a"))
		for text, want := range map[string]string{
			"# to be written\n":                    "is empty",
			"resorces: []":                         "cds.PB_TEXT:1",
			strings.Repeat("resources{}", 300_001): "the limit is 300000 messages",
		} {
			write(t, path, text)
			pass(3 * time.Second)
			mentions(t, f.holds(t, "a"), want)
		}
		write(t, path, "resources: []")
		pass(3 * time.Second)
		check(t, f.holds(t, ""))

		const unknownField = "\xf8\x7f\x01"
		resource := "\x0a" + string(rune(len(cds))) + cds + "\x12\x03\x0a\x01b"
		path = filepath.Join(t.TempDir(), "cds.pb")
		write(t, path, "\x12"+string(rune(len(resource)))+resource+unknownField)
		check(t, follow(t, openFile(t, path)).holds(t, "b"))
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
		pass(3 * time.Second)
		check(t, f.holds(t, "absent"))
	})
}

// lines lists clusters so that every line ends a valid file.
func lines(bodies ...string) string {
	text := "resources:\n"
	for _, body := range bodies {
		text += fmt.Sprintf("- {'@type': %s, %s}\n", cds, body)
	}
	return text
}

func TestBadResourceInAFileFallsAlone(t *testing.T) {
	for slip, want := range map[string]string{
		"name: b, conect_timeout: 1s": "b: InvalidArgument: ",
		"type: STRICT, name: b":       "cds.yaml:3: resources[1]",
		"namee: b":                    "did you mean name?",
	} {
		bubble.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "cds.yaml")
			write(t, path, lines("name: a", "name: b", "name: old"))
			f := follow(t, openFile(t, path))
			check(t, f.holds(t, "a b old"))
			write(t, path, lines("name: a", slip, "name: c"))
			pass(3 * time.Second)
			held := "a b c"
			if !strings.Contains(slip, "name: b") { // it may be any of them
				held += " old"
			}
			mentions(t, f.holds(t, held), want)
			write(t, path, lines("name: c"))
			pass(3 * time.Second)
			check(t, f.holds(t, "c"))
		})
	}
}

func TestHalfWrittenFileIsNotRead(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports a writer")
	}
	for _, how := range []string{"truncated", "made anew", "behind a link"} {
		bubble.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "cds.yaml")
			if how == "behind a link" {
				check(t, os.Symlink(filepath.Join(t.TempDir(), "target"), path))
			}
			write(t, path, lines("name: a", "name: b"))
			c := openFile(t, path)
			f := follow(t, c)
			check(t, f.holds(t, "a b"))
			if how == "made anew" {
				check(t, os.Rename(path, path+"~"))
			}
			file, err := os.Create(path)
			check(t, err)
			half := lines("name: new")
			_, err = file.WriteString(half)
			check(t, err)
			named := follow(t, c, "late")
			pass(time.Minute)
			check(t, f.holds(t, "a b"))
			_, err = file.WriteString(strings.TrimPrefix(lines("name: new", "name: a", "name: b", "name: late"), half))
			check(t, errors.Join(err, file.Close()))
			pass(time.Second)
			check(t, f.holds(t, "a b late new"))
			_, removed, _ := named.state()
			equal(t, how+": removed", len(removed), 0)
		})
	}
}

func TestFileWrittenInPiecesRemovesNothing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "cds.yaml")
		write(t, path, lines("name: a", "name: b"))
		f := follow(t, openFile(t, path))
		check(t, f.holds(t, "a b"))
		write(t, path, lines("name: a"))
		pass(1500 * time.Millisecond)
		write(t, path, lines("name: a", "name: b", "name: c"))
		pass(time.Second)
		held, removed, _ := f.state()
		equal(t, "held and removed", append([]string{held}, removed...), []string{"a b c"})
	})
}
