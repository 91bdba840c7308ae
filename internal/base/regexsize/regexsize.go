// Package regexsize tells what a regular expression would cost before it is compiled.
package regexsize

import "regexp/syntax"

// Instructions estimates the instructions of a regular expression without compiling it.
func Instructions(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += Instructions(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min, re.Max, 1)
	}
	return min(size, 1<<20) // past every limit, and safe to multiply
}
