package config

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
)

var update = flag.Bool("update", false, "rewrite docs/fields.md from the table")

const (
	docsPath    = "../docs/fields.md"
	docsCommand = "go test ./config -run TestDocs -update"
)

const docsIntroduction = `# Fields

No configuration field is silently ignored. Each has one of these outcomes.

| Outcome | Meaning |
|---|---|
| Works | Hearth implements it. A message inside has its own entry. |
| Partly | It works as described. Other values are rejected or reported. |
| Ignored | It only concerns telemetry or tuning. It is accepted with all that is inside, logged once, and listed by ` + "`--mode validate`" + `. |
| Off only | It is ignored while empty, false or zero, and otherwise rejected. |
| Rejected | The resource is refused as unsupported, with the field's path. |

An extension that is not on this page is rejected. A field number from a newer version of Envoy's API is logged and ignored.
`

func TestDocs(t *testing.T) {
	var page strings.Builder
	fmt.Fprintf(&page, "<!-- Generated from config by: %s -->\n\n%s", docsCommand, docsIntroduction)
	page.WriteString("\n## Extensions that are skipped\n\n| Configuration type | Skipped | Why |\n|---|---|---|\n")
	for _, name := range slices.Sorted(maps.Keys(extensions())) {
		e, when := extensions()[name], "always"
		if e.inert != nil {
			when = "while it does nothing"
		}
		fmt.Fprintf(&page, "| `%s` | %s | %s |\n", name, when, strings.ReplaceAll(e.why, "|", `\|`))
	}

	byPackage := map[protoreflect.FullName][]string{}
	for _, r := range allRules() {
		if md := descriptorOf(t, r.message); md != nil && md.Fields().Len() > 0 {
			byPackage[md.ParentFile().Package()] = append(byPackage[md.ParentFile().Package()], describe(r, md))
		}
	}
	for _, pkg := range slices.Sorted(maps.Keys(byPackage)) {
		fmt.Fprintf(&page, "\n## %s\n%s", pkg, strings.Join(slices.Sorted(slices.Values(byPackage[pkg])), ""))
	}

	if *update {
		if err := os.WriteFile(docsPath, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if current, err := os.ReadFile(docsPath); err != nil || string(current) != page.String() {
		t.Errorf("docs/fields.md is missing or out of date; run: %s", docsCommand)
	}
}

func describe(r rule, md protoreflect.MessageDescriptor) string {
	var partly string
	fields := map[verdict][]string{}
	for i := range md.Fields().Len() {
		name := md.Fields().Get(i).Name()
		if sentence, ok := r.partly[name]; ok {
			partly += fmt.Sprintf("- Partly, `%s`: %s\n", name, sentence)
		} else {
			v := verdicts()[r.message][name]
			fields[v] = append(fields[v], "`"+string(name)+"`")
		}
	}
	line := func(title string, v verdict) string {
		if len(fields[v]) == 0 {
			return ""
		}
		return "- " + title + ": " + strings.Join(fields[v], ", ") + "\n"
	}
	return "\n### " + strings.TrimPrefix(string(r.message), string(md.ParentFile().Package())+".") + "\n\n" +
		line("Works", works) + partly + line("Ignored", ignored) + line("Off only", offOnly) + line("Rejected", rejected)
}
