package httpio

import "io"

// Ready is [Body.Ready] for any reader. One that cannot tell is never ready.
func Ready(r io.Reader) bool {
	body, ok := r.(Body)
	return ok && body.Ready()
}

// Wait is [Body.Wait] for any reader. For one that cannot be waited for, it returns at once.
func Wait(r io.Reader) {
	if body, ok := r.(Body); ok {
		body.Wait()
	}
}
