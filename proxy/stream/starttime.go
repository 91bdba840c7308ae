package stream

import (
	"fmt"
	"regexp"
	"strconv"
	"time"
)

var (
	timeSpecifier = regexp.MustCompile(`%(?:[1-9]?f|E[1-9]S|Ez|.)`)
	timeLayouts   = map[string]string{
		"%Y": "2006", "%y": "06", "%m": "01", "%d": "02", "%e": "_2", "%j": "002", "%H": "15", "%I": "03", "%M": "04", "%S": "05",
		"%p": "PM", "%a": "Mon", "%A": "Monday", "%b": "Jan", "%B": "January", "%z": "-0700", "%Ez": "-07:00", "%Z": "MST",
		"%F": "2006-01-02", "%T": "15:04:05", "%%": "%",
	}
)

// startTime renders the start in UTC, by a strftime pattern with Envoy's additions for fractions of a second.
func startTime(pattern string) func(*Info) string {
	if pattern == "" {
		return func(i *Info) string { return i.Start.UTC().Format("2006-01-02T15:04:05.000Z") }
	}
	return func(i *Info) string {
		return timeSpecifier.ReplaceAllStringFunc(pattern, func(s string) string { return timeField(i.Start.UTC(), s) })
	}
}

func timeField(t time.Time, specifier string) string {
	if layout, ok := timeLayouts[specifier]; ok {
		return t.Format(layout)
	}
	nanos := fmt.Sprintf("%09d", t.Nanosecond())
	switch {
	case specifier == "%s":
		return strconv.FormatInt(t.Unix(), 10)
	case specifier == "%f":
		return nanos
	case len(specifier) == 3 && specifier[2] == 'f':
		return nanos[:specifier[1]-'0']
	case len(specifier) == 4 && specifier[3] == 'S':
		return t.Format("05.") + nanos[:specifier[2]-'0']
	}
	return specifier
}
