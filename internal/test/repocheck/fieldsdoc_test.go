package repocheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
)

const fieldsIntroduction = `<!-- Generated from each package's field rules by: make generate -->

# Fields

No configuration field is silently ignored. In the hearth binary, each has one of these outcomes.

| Outcome | Meaning |
|---|---|
| Works | Hearth implements it. A message inside has its own entry. |
| Partly | It works as described. Other values are lacks, or are reported. |
| Ignored | It only concerns telemetry or tuning. It is accepted with all that is inside, logged once, and listed by ` + "`--mode validate`" + `. |
| Off only | It is ignored while empty, false or zero, and otherwise a lack. |
| Lacking | The resource is NACKed with the field's path, and the part that holds the field takes no traffic. |

An extension that is not on this page is a lack. A field number from a newer version of Envoy's API is logged and ignored.
`

func TestFieldsPage(t *testing.T) {
	var page strings.Builder
	page.WriteString(fieldsIntroduction)
	page.WriteString("\n## Extensions that are skipped\n\nA program that does not link one of these leaves it out, and reports that.\n\n| Configuration type | Skipped | Why |\n|---|---|---|\n")
	extensions := skippables(t)
	for _, name := range slices.Sorted(maps.Keys(extensions)) {
		e, when := extensions[name], "always"
		if e.Inert != nil {
			when = "while that reason holds"
		}
		fmt.Fprintf(&page, "| `%s` | %s | %s |\n", name, when, strings.ReplaceAll(e.Why, "|", `\|`))
	}

	var keys []string
	for part := range binaryFields.All() {
		keys = append(keys, part.RuntimeKeys...)
	}
	slices.Sort(keys)
	page.WriteString("\n## Runtime keys\n\nBesides the keys that configuration names, Hearth reads these of Envoy's own.\n\n")
	for _, key := range slices.Compact(keys) {
		fmt.Fprintf(&page, "- `%s`\n", key)
	}

	byPackage := map[protoreflect.FullName][]string{}
	for name, outcomes := range joinedRules() {
		if md := descriptorOf(t, name); md != nil && md.Fields().Len() > 0 {
			byPackage[md.ParentFile().Package()] = append(byPackage[md.ParentFile().Package()], describe(md, outcomes))
		}
	}
	for _, pkg := range slices.Sorted(maps.Keys(byPackage)) {
		fmt.Fprintf(&page, "\n## %s\n%s", pkg, strings.Join(slices.Sorted(slices.Values(byPackage[pkg])), ""))
	}

	checkGenerated(t, "docs/reference/fields.md", page.String())
}

func describe(md protoreflect.MessageDescriptor, outcomes map[string]outcome) string {
	var sentences string
	fields := map[int][]string{}
	for i := range md.Fields().Len() {
		name := string(md.Fields().Get(i).Name())
		if o := outcomes[name]; o.rank == partly {
			sentences += fmt.Sprintf("- Partly, `%s`: %s\n", name, o.sentence)
		} else {
			fields[o.rank] = append(fields[o.rank], "`"+name+"`")
		}
	}
	line := func(title string, rank int) string {
		if len(fields[rank]) == 0 {
			return ""
		}
		return "- " + title + ": " + strings.Join(fields[rank], ", ") + "\n"
	}
	return "\n### " + strings.TrimPrefix(string(md.FullName()), string(md.ParentFile().Package())+".") + "\n\n" +
		line("Works", works) + sentences + line("Ignored", ignored) + line("Off only", offOnly) + line("Lacking", lacking)
}
