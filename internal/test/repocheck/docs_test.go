package repocheck

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// checkGenerated compares a checked-in page with what it should be. With -update it rewrites the page first.
func checkGenerated(t *testing.T, path, want string) {
	t.Helper()
	if *update {
		write(t, root+"/"+path, want)
	}
	if read(t, root+"/"+path) != want {
		t.Errorf("%s is out of date; run: make generate", path)
	}
}

func TestDocLinksLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob(root + "/docs/*.md")
	reference, _ := filepath.Glob(root + "/docs/reference/*.md")
	pages = append(pages, reference...)
	readme := read(t, root+"/README.md")
	for _, page := range pages {
		if !strings.Contains(readme, "("+strings.TrimPrefix(page, root+"/")+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
	code, link := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`"), regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range append(pages, root+"/README.md", root+"/CONTRIBUTING.md") {
		for _, m := range link.FindAllStringSubmatch(code.ReplaceAllString(read(t, page), ""), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(m[1], filepath.Base(page)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if m[2] != "" && !slices.Contains(anchors(read(t, target)), m[2]) {
				t.Errorf("%s: %s has no heading #%s", page, target, m[2])
			}
		}
	}
}

// anchors lists the fragments by which a page's headings are linked.
func anchors(page string) (list []string) {
	dropped := regexp.MustCompile(`\]\([^)]*\)|[^\w -]`)
	for _, m := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		list = append(list, strings.ReplaceAll(strings.ToLower(dropped.ReplaceAllString(m[1], "")), " ", "-"))
	}
	return list
}

// exampleDir returns a folder with the example's bootstrap, moved to a free port.
func exampleDir(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	dir := t.TempDir()
	write(t, dir+"/envoy.yaml", strings.ReplaceAll(read(t, root+"/examples/embed/envoy.yaml"), "9901", fmt.Sprint(l.Addr().(*net.TCPAddr).Port)))
	return dir
}

func TestREADMEExampleRuns(t *testing.T) {
	_, snippet, _ := strings.Cut(read(t, root+"/README.md"), "```go\n")
	snippet, _, _ = strings.Cut(snippet, "```")
	if program := strings.ReplaceAll(read(t, root+"/examples/embed/main.go"), "\n\t", "\n"); snippet == "" || !strings.Contains(program, snippet) {
		t.Errorf("the README's example is not the body of examples/embed:\n%s", snippet)
	}
	dir := exampleDir(t)
	compile(t, "build", "-ldflags=-s -w", "-o", dir+"/embed", "./examples/embed")
	if got := run(t, dir, nil, dir+"/embed"); got != "200 OK\n" {
		t.Errorf("the example printed %q", got)
	}
}

// TestOutsideTheCheckout fetches the last commit through a local git URL, as go would fetch it from its host.
func TestOutsideTheCheckout(t *testing.T) {
	if os.Getenv("HEARTH_OUTSIDE") == "" {
		t.Skip("it adds to the module cache; run make test-outside")
	}
	dir, origin := exampleDir(t), t.TempDir()
	run(t, origin, nil, "git", "init", "-q", "--bare", "-b", "main")
	run(t, root, nil, "git", "push", "-q", origin, "HEAD:refs/heads/main")
	version := "@" + strings.TrimSpace(run(t, root, nil, "git", "rev-parse", "HEAD"))
	env := []string{
		"GOPRIVATE=" + module, "GOBIN=" + dir, "GOWORK=off", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + origin + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	write(t, dir+"/main.go", read(t, root+"/examples/embed/main.go"))
	run(t, dir, env, "go", "mod", "init", "example.test/outside")
	run(t, dir, env, "go", "get", module+"/server"+version)
	if got := run(t, dir, env, "go", "run", "."); got != "200 OK\n" {
		t.Errorf("the example printed %q", got)
	}
	buildReleasedExamples(t, dir, env)
	run(t, dir, env, "go", "install", module+"/cmd/hearth"+version)
	if got := run(t, dir, nil, dir+"/hearth", "--version"); !strings.Contains(got, version[1:13]) {
		t.Errorf("the installed binary says %q, want the commit %s", got, version[1:13])
	}
}

// buildReleasedExamples compiles the examples of the release, as they were, in the module at dir. The example control plane
// is left out, since it imported an internal package.
func buildReleasedExamples(t *testing.T, dir string, env []string) {
	const release = "99d2341"
	run(t, root, nil, "git", "archive", "-o", dir+"/examples.tar", release, "examples", ":!examples/controlplane", ":!*_test.go")
	run(t, dir, nil, "tar", "xf", "examples.tar")
	run(t, dir, env, "go", "build", "-mod=mod", "./examples/...")
}
