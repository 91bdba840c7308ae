//go:build !linux

package tcp

// DelayPortChoice does nothing: only Linux can choose the port of a bound socket when it connects.
func DelayPortChoice(uintptr) error { return nil }
