// Package sim runs a whole server in fake time against a scripted control plane, and compares it after every step with
// a model of what Hearth promises. It has only tests: see docs/testing.md.
package sim
