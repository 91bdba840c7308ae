// Package sim has scripted histories of a control plane, and a model of what Hearth promises for each.
//
// Its tests run a whole server in fake time, and compare it with the model after every step. [Peer.Play] plays the same
// scripts in real time to any binary that takes Envoy's flags, and compares what can be seen from outside. See docs/testing.md.
package sim
