package match

import "unicode/utf8"

// Envoy runs regular expressions in Latin-1, so that each byte is a character and no value escapes a pattern by not being
// UTF-8. Package regexp knows only UTF-8. So patterns and values are widened, each byte to the rune of its number.

func widen(s string) string {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			wide := append(make([]byte, 0, 2*len(s)-i), s[:i]...)
			for _, c := range []byte(s[i:]) {
				wide = utf8.AppendRune(wide, rune(c))
			}
			return string(wide)
		}
	}
	return s
}

// narrow undoes widen.
func narrow(s string) string {
	n := utf8.RuneCountInString(s)
	if n == len(s) {
		return s
	}
	b := make([]byte, 0, n)
	for _, c := range s {
		b = append(b, byte(c))
	}
	return string(b)
}
