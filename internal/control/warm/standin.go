package warm

import (
	"slices"

	"github.com/hearth/hearth/internal/proto/protoeq"
)

// maxStandIn is the most that is kept of a closed member, in bytes.
const maxStandIn = 1 << 20

// standIn returns what takes the place of a member with a lack, and the answer to it. That is m itself if it is rejected.
// It suits any goroutine.
func (c *collections[M]) standIn(m *Member[M], lack error) (*Member[M], error) {
	if c.opts.Matching == nil {
		return m, lack
	}
	closed := &Member[M]{Name: m.Name, Version: m.Version, Updated: m.Updated, Lack: lack}
	if wire := protoeq.Only(c.opts.Message, m.Wire, c.opts.Matching...); len(wire) <= maxStandIn {
		r := c.stream.feed.env.Rules.Fork()
		closed.Wire, closed.Value = wire, c.opts.Decode(wire, r)
		if !r.Valid() {
			return m, r.Err()
		}
	}
	return closed, applied{lack}
}

// tooLarge closes every collection until the next update.
func (c *collections[M]) tooLarge(lack error) {
	if c.opts.Matching == nil {
		return
	}
	c.lack = lack
	for name, held := range c.held {
		*c.serial++
		c.held[name] = &Members[M]{Pages: held.Pages, Serial: *c.serial, Lack: lack}
	}
	for _, e := range c.stream.entries {
		if e.state.Wire == nil {
			continue
		}
		e.value, e.state.Err = c.members(e.state.Name), lack
		for _, user := range slices.Clone(e.users) {
			user.offer(e.value, nil)
		}
	}
}
