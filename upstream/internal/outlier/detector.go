package outlier

import (
	"math"
	"math/rand/v2"
	"time"
)

// Stats counts what detectors did. The detector's goroutine owns it.
type Stats struct {
	Overflow           uint64
	Detected, Enforced [Causes]uint64
}

// Detector decides on the ejections of one cluster. One goroutine makes all calls.
type Detector struct {
	config    *Config
	stats     *Stats
	ejected   int
	threshold [origins]measure
	mean      [origins]float64 // of the success rates in the last sweep
	events    []Event          // until they are taken
}

// NewDetector returns a detector that counts in stats.
func NewDetector(c *Config, stats *Stats) *Detector { return &Detector{config: c, stats: stats} }

// Reconfigure applies other settings from now on. Ejections under way keep their ends.
func (d *Detector) Reconfigure(c *Config) { d.config = c }

// Ejected returns how many hosts are out.
func (d *Detector) Ejected() int { return d.ejected }

// Threshold returns the success rate, in percent, below which the last sweep saw an outlier.
func (d *Detector) Threshold(o Origin) (percent float64, known bool) {
	return d.threshold[o].value, d.threshold[o].known
}

// Judge acts on the streaks of a host in a cluster of the given size, and reports whether that ejected it.
func (d *Detector) Judge(h *Host, reached Streaks, size int, now time.Time) bool {
	for cause := range streaks {
		if reached&(1<<cause) != 0 && d.eject(h, cause, size, now) {
			return true
		}
	}
	return false
}

func (d *Detector) eject(h *Host, cause Cause, size int, now time.Time) bool {
	if h.ejected {
		return false
	}
	c := d.config
	d.stats.Detected[cause]++
	if 100*(d.ejected+1) > int(c.maxPercent)*size && (d.ejected > 0 || !c.alwaysOne) {
		d.stats.Overflow++
		return false
	}
	if rand.N[uint8](100) >= c.enforcing[cause] {
		d.noteEjection(h, cause, now)
		return false
	}
	d.stats.Enforced[cause]++
	d.ejected++
	h.ejected = true
	h.ejections++
	d.noteEjection(h, cause, now)
	h.changed = now
	h.cause.Store(uint32(cause))
	if time.Duration(h.multiplier)*c.base < c.longest+c.base {
		h.multiplier++
	}
	h.due = now.Add(min(time.Duration(h.multiplier)*c.base, c.longest) + rand.N(c.jitter+1))
	return true
}

// Recover is [Detector.Return] for a host that stays, and so makes an event.
func (d *Detector) Recover(h *Host, now time.Time) {
	if h.ejected {
		d.noteReturn(h, now)
		d.Return(h, now)
	}
}

// Return ends the host's ejection, and reports whether there was one. It is how a removed host is forgotten.
func (d *Detector) Return(h *Host, now time.Time) bool {
	if !h.ejected {
		return false
	}
	d.ejected--
	h.ejected, h.changed = false, now
	for i := range h.streak {
		h.streak[i].Store(0)
	}
	return true
}

// Sweep ends an interval for a cluster of the given size. Hosts that never had a request may be left out. It reports
// whether there is work for another sweep; if not, none is needed before the next request.
func (d *Detector) Sweep(hosts []*Host, size int, now time.Time) (busy bool) {
	for _, h := range hosts {
		if !now.Before(h.due) {
			d.Recover(h, now)
		}
	}
	busy = d.judgeRates(hosts, External, SuccessRate, FailurePercentage, size, now)
	if d.config.split {
		busy = d.judgeRates(hosts, Local, LocalOriginSuccessRate, LocalOriginFailurePercentage, size, now) || busy
	}
	for _, h := range hosts {
		if !h.ejected && h.multiplier > 0 && now.Sub(h.changed) >= d.config.Interval {
			h.multiplier--
		}
		busy = busy || h.multiplier > 0
	}
	return busy
}

// judgeRates runs both rate detectors on one origin's counts, and reports whether there were any.
func (d *Detector) judgeRates(hosts []*Host, o Origin, byRate, byPercentage Cause, size int, now time.Time) (traffic bool) {
	c := d.config
	var rated, counted []*Host // those with enough requests for each detector
	for _, h := range hosts {
		window := h.window[o].Swap(0)
		total, failures := uint32(window), uint32(window>>32)
		traffic = traffic || total > 0
		h.rate[o] = measure{}
		if h.ejected || total == 0 || total < min(c.rateVolume, c.pctVolume) {
			continue
		}
		h.rate[o] = measure{float64(total-failures) * 100 / float64(total), true}
		if total >= c.rateVolume {
			rated = append(rated, h)
		}
		if total >= c.pctVolume {
			counted = append(counted, h)
		}
	}

	d.threshold[o] = measure{}
	if len(rated) > 0 && uint64(len(rated)) >= uint64(c.rateHosts) {
		mean, stdev := spread(rated, o)
		d.mean[o] = mean
		d.threshold[o] = measure{mean - float64(float64(c.stdevFactor)/1000*stdev), true}
		for _, h := range rated {
			if h.rate[o].value < d.threshold[o].value {
				d.eject(h, byRate, size, now)
			}
		}
	}
	if uint64(len(counted)) >= uint64(c.pctHosts) {
		for _, h := range counted {
			if 100-h.rate[o].value >= float64(c.failurePercent) {
				d.eject(h, byPercentage, size, now)
			}
		}
	}
	return traffic
}

// spread returns the mean of the hosts' success rates and their population standard deviation.
func spread(hosts []*Host, o Origin) (mean, stdev float64) {
	n := float64(len(hosts))
	for _, h := range hosts {
		mean += h.rate[o].value
	}
	mean /= n
	var squares float64
	for _, h := range hosts {
		off := h.rate[o].value - mean
		squares += float64(off * off)
	}
	return mean, math.Sqrt(squares / n)
}
