// Package initcheck runs every short sequence of events through the start-up state machine, and compares it with a
// small model. It has only tests: see docs/testing.md.
package initcheck
