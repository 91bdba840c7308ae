package protoyaml

import (
	"strconv"
	"strings"
)

// Error is one fault in a file. It reads "file:line: path: cause".
type Error struct {
	File string
	Line int    // 0 if unknown
	Path string // such as "static_resources.clusters[2].name"; empty for the file as a whole
	Err  error
}

// Error gives the place and the cause.
func (e Error) Error() string {
	text := e.Err.Error()
	if e.Path != "" {
		text = e.Path + ": " + text
	}
	switch {
	case e.File != "" && e.Line > 0:
		return e.File + ":" + strconv.Itoa(e.Line) + ": " + text
	case e.File != "":
		return e.File + ": " + text
	case e.Line > 0:
		return "line " + strconv.Itoa(e.Line) + ": " + text
	}
	return text
}

// Unwrap returns the cause.
func (e Error) Unwrap() error { return e.Err }

// Errors is all the faults of a file, one to a line.
type Errors []Error

// Error joins the faults with newlines.
func (es Errors) Error() string {
	texts := make([]string, len(es))
	for i, e := range es {
		texts[i] = e.Error()
	}
	return strings.Join(texts, "\n")
}

// Unwrap returns each fault.
func (es Errors) Unwrap() []error {
	errs := make([]error, len(es))
	for i, e := range es {
		errs[i] = e
	}
	return errs
}

// maxShown is the most bytes of a name or value that an error repeats.
const maxShown = 120

// quote makes text from a file fit for a message: short, and on one line.
func quote(text string) string {
	if len(text) > maxShown {
		return strconv.Quote(text[:maxShown]) + "..."
	}
	return strconv.Quote(text)
}

// bare is quote for a name, which needs no quotes if it is harmless.
func bare(name string) string {
	if q := quote(name); name == "" || len(q) != len(name)+2 || len(name) > maxShown {
		return q
	}
	return name
}

// fold drops what differs between the spellings of a name.
func fold(name string) string {
	return strings.ToLower(strings.ReplaceAll(name, "_", ""))
}

// nearest returns the name that is most like word, and whether it is so like it that it was probably meant.
func nearest(word string, names []string) (best string, likely bool) {
	word = fold(word[:min(len(word), maxShown)])
	least := 0
	for _, name := range names {
		folded := fold(name)
		d := distance(word, folded)
		if len(word) >= 4 && strings.Contains(folded, word) {
			d = min(d, 2) // "timeout" for "connect_timeout"
		}
		if best == "" || d < least {
			best, least = name, d
		}
	}
	return best, best != "" && least <= max(2, len(word)/3)
}

// IsSlipFor reports whether a long name, such as a type's, differs from another only as a slip of the hand would make it.
func IsSlipFor(typed, name string) bool {
	const most = 2
	if len(typed) < 20 || len(typed) > len(name)+most || len(name) > len(typed)+most {
		return false
	}
	return distance(strings.ToLower(typed), strings.ToLower(name)) <= most
}

// distance counts the bytes to insert, delete or replace to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
