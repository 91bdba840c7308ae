package initmgr

// Phase is a step of start-up. Phases only ever advance, in the order of these constants.
type Phase uint8

// The phases, in Envoy's order.
const (
	Loading         Phase = iota // before [Manager.Start]
	StaticPrimary                // the bootstrap's clusters that need no control plane for their hosts
	StaticSecondary              // the bootstrap's EDS clusters
	FirstCDS                     // the first CDS response
	Primary                      // CDS clusters that need no control plane for their hosts
	Secondary                    // CDS clusters that do
	FirstLDS                     // the first LDS response
	Listeners                    // the routes and secrets of all listeners
	Ready                        // start-up is over
)

// String gives the phase's name in words.
func (p Phase) String() string {
	return [...]string{
		"loading", "static primary clusters", "static secondary clusters", "first CDS response",
		"primary clusters", "secondary clusters", "first LDS response", "listeners", "ready",
	}[min(p, Ready)]
}

// opens is the phase in which an entry of phase p may start to warm. Static listeners start together with LDS.
func (p Phase) opens() Phase {
	if p == Listeners {
		return FirstLDS
	}
	return p
}

// closes is the last phase that an entry of phase p can hold up. A primary cluster that arrives while the secondary
// ones warm is still waited for.
func (p Phase) closes() Phase {
	if p == Primary {
		return Secondary
	}
	return p
}

// fills is the last phase in which a new entry of phase p belongs to the first batch.
func (p Phase) fills() Phase {
	switch p {
	case Primary, Secondary:
		return FirstCDS
	case Listeners:
		return FirstLDS
	default:
		return Loading
	}
}
