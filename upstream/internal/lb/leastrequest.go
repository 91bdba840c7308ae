package lb

import (
	"math"
	"math/rand/v2"
)

// pickLeastRequest is for equal weights. It draws hosts with replacement; on a tie the earlier draw wins.
func (l *list[H]) pickLeastRequest() H {
	if l.config.fullScan {
		return l.scanLeastRequest()
	}
	var best H
	var bits uint64
	fewest := int64(math.MaxInt64)
	for draw := range l.config.choices {
		if bits >>= 32; draw%2 == 0 { // one random number serves two draws
			bits = rand.Uint64()
		}
		host := l.hosts[(bits&math.MaxUint32)*uint64(len(l.hosts))>>32]
		active := host.ActiveRequests()
		if active <= 0 {
			return host
		}
		if active < fewest {
			best, fewest = host, active
		}
	}
	return best
}

// scanLeastRequest looks at every host, and breaks ties uniformly.
func (l *list[H]) scanLeastRequest() H {
	best, fewest, ties := 0, int64(math.MaxInt64), 0
	for i, host := range l.hosts {
		switch active := host.ActiveRequests(); {
		case active < fewest:
			best, fewest, ties = i, active, 1
		case active == fewest:
			if ties++; rand.IntN(ties) == 0 {
				best = i
			}
		}
	}
	return l.hosts[best]
}

// idleness is 1/(active+1)^bias for host i, relative to the host with the fewest active requests.
//
// That least number is an estimate. It falls as soon as a host is seen below it. If it is too low the shares are still
// right, but turns are wasted; so now and then it is measured afresh, at a cost that is small for each turn.
func (l *list[H]) idleness(i int) float64 {
	active, fewest := max(0, l.hosts[i].ActiveRequests()), l.fewest.Load()
	if active <= fewest {
		if active < fewest {
			l.fewest.Store(active)
		}
		return 1
	}
	if rand.IntN(2*len(l.hosts)) == 0 {
		fewest = active
		for _, host := range l.hosts {
			fewest = min(fewest, max(0, host.ActiveRequests()))
		}
		l.fewest.Store(fewest)
	}
	return power(float64(fewest+1)/float64(active+1), l.config.bias)
}

// power spares the call for the usual exponent.
func power(x, exponent float64) float64 {
	if exponent == 1 {
		return x
	}
	return math.Pow(x, exponent)
}
