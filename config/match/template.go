package match

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/hearth/hearth/config"
)

const maxTemplateVariables = 5

var (
	templateLiteral  = regexp.MustCompile(`\A[a-zA-Z0-9._~%!$&'()+,;:@=-]+\z`)
	templateVariable = regexp.MustCompile(`\A\{([a-zA-Z][a-zA-Z0-9_]{0,15})(?:=([^{}]+))?\}`)
)

// NewTemplate compiles a URI template, such as "/books/{id}/**", into a matcher of paths without their query. The report
// stands at the template.
func NewTemplate(template string, r config.Report) String {
	var t templateParser
	err := t.parse(template)
	if err != nil {
		r.Fail("", err)
		return String{}
	}
	re, err := regexp.Compile(`(?s)\A` + t.pattern.String() + `\z`)
	if err != nil {
		r.Fail("", err)
		return String{}
	}
	return String{kind: regex, re: re}
}

// templateParser turns a template into a regular expression.
type templateParser struct {
	pattern   strings.Builder
	variables []string
	open      bool // a ** has been seen
}

func (t *templateParser) parse(rest string) error {
	if !strings.HasPrefix(rest, "/") {
		return errors.New("a template must start with a slash")
	}
	for strings.HasPrefix(rest, "/") {
		t.pattern.WriteByte('/')
		if rest == "/" {
			return nil
		}
		var err error
		rest, err = t.segment(rest[1:])
		if err != nil {
			return err
		}
	}
	if rest == "" {
		return nil
	}
	if !templateLiteral.MatchString(rest) {
		return errors.New("only the last segment of a template may have text after a wildcard or variable")
	}
	return t.part(rest)
}

// segment reads a wildcard, a variable or a literal, and returns what follows it.
func (t *templateParser) segment(text string) (rest string, err error) {
	for _, wildcard := range []string{"**", "*"} {
		if rest, ok := strings.CutPrefix(text, wildcard); ok {
			return rest, t.part(wildcard)
		}
	}
	found := templateVariable.FindStringSubmatch(text)
	if found == nil {
		literal, _, _ := strings.Cut(text, "/")
		return text[len(literal):], t.part(literal)
	}
	name, parts := found[1], found[2]
	if len(t.variables) == maxTemplateVariables || slices.Contains(t.variables, name) {
		return "", errors.New("a template may have five variables, each with a name of its own")
	}
	t.variables = append(t.variables, name)
	if parts == "" {
		parts = "*"
	}
	for i, part := range strings.Split(parts, "/") {
		if i > 0 {
			t.pattern.WriteByte('/')
		}
		if err := t.part(part); err != nil {
			return "", err
		}
	}
	return text[len(found[0]):], nil
}

// part adds a wildcard or a literal. A wildcard covers any byte, so that no odd one takes a path out of a rule that denies it.
func (t *templateParser) part(text string) error {
	switch {
	case templateLiteral.MatchString(text):
		t.pattern.WriteString(regexp.QuoteMeta(text))
	case text != "*" && text != "**":
		return errors.New("each segment of a template must be *, **, {name}, {name=segments} or characters of a path")
	case t.open:
		return errors.New("** must be the last wildcard of a template")
	case text == "*":
		t.pattern.WriteString(`[^/]+`)
	default:
		t.open = true
		t.pattern.WriteString(`.*`)
	}
	return nil
}
