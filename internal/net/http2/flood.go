package http2

import "time"

// prematureAge is the age below which the reset of an unanswered stream counts as abuse.
const prematureAge = time.Second

// floodCounts is what Envoy's limits on cheap frames rest on.
type floodCounts struct {
	empty int64 // frames in a row; the reader owns this one

	opened        int64
	dataSent      int64
	priorities    float64
	windowUpdates int64

	resets    float64 // tokens that have been spent
	lastSpent time.Time
}

// countEmpty needs no lock.
func (c *conn) countEmpty(empty bool) *violation {
	if !empty {
		c.flood.empty = 0
		return nil
	}
	c.flood.empty++
	if c.flood.empty > c.options.maxEmptyFrames {
		return flooded("http2.inbound_empty_frames_flood", "too many empty frames in a row")
	}
	return nil
}

// countPriority lets the unused allowance of a closed stream lapse, or a client could save up for a flood.
func (c *conn) countPriority() *violation {
	f := &c.flood
	closed := f.opened - int64(len(c.streams))
	f.priorities = max(f.priorities, c.options.maxPriorities*float64(closed)) + 1
	if f.priorities > c.options.maxPriorities*float64(1+f.opened) {
		return flooded("http2.inbound_priority_frames_flood", "too many PRIORITY frames")
	}
	return nil
}

func (c *conn) countWindowUpdate() *violation {
	f := &c.flood
	f.windowUpdates++
	if float64(f.windowUpdates) > 5+2*(float64(f.opened)+c.options.maxWindowUpdates*float64(f.dataSent)) {
		return flooded("http2.inbound_window_update_frames_flood", "too many WINDOW_UPDATE frames")
	}
	return nil
}

// countReset charges a client for a stream that it has reset, or made the server reset, before any answer.
func (c *conn) countReset(opened time.Time) {
	f, now := &c.flood, time.Now()
	if now.Sub(opened) < prematureAge {
		f.resets = max(0, f.resets-now.Sub(f.lastSpent).Seconds()*c.options.resetRate) + 1
		f.lastSpent = now
	}
}

// countResponse pays for one reset, so that a busy client may cancel a share of its requests.
func (c *conn) countResponse() { c.flood.resets = max(0, c.flood.resets-1) }

// answered sends a frame that the peer has provoked, and that cannot wait for room.
func (c *conn) answered() {
	c.out.answers++
	c.wakeWriter()
}

// checkOutput follows whatever the peer has made this side do.
func (c *conn) checkOutput() *violation {
	switch {
	case c.out.answers > c.options.maxControlFrames:
		return flooded("http2.outbound_control_flood", "too many control frames wait to be written")
	case c.out.frames > c.options.maxFrames:
		return flooded("http2.outbound_flood", "too many frames wait to be written")
	case c.flood.resets > c.options.resetBurst:
		return flooded("too_many_premature_resets", "too many streams were reset before their response")
	}
	return nil
}
