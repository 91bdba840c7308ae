package lb

import "math/rand/v2"

// pickRandom ignores weights, as Envoy does.
func (l *list[H]) pickRandom() H { return l.hosts[rand.IntN(len(l.hosts))] }
