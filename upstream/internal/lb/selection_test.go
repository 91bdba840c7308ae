package lb

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

// layoutOf describes all that decides a pick, but for where the rotations stand.
func layoutOf(t *testing.T, b *Balancer[*host]) []string {
	p := b.firstPicker().whole
	lines := []string{fmt.Sprint(*p.load, p.places, b.Levels())}
	if plan := p.zoned.Load(); plan != nil {
		lines = append(lines, fmt.Sprint(plan.on, plan.stay, plan.spare))
	}
	for _, tier := range p.tiers {
		for _, l := range slices.Concat([]*List[*host]{tier.all, tier.healthy.all, tier.degraded.all}, listsByPlace(tier.healthy), listsByPlace(tier.degraded)) {
			if l == nil {
				lines = append(lines, "none")
				continue
			}
			offer := l.offer()
			line := fmt.Sprint(offer.Hosts.Len(), offer.EqualWeights)
			for i, c := range offer.Candidates {
				line += fmt.Sprintf(" %s*%v", c.Host.(*host).name, c.Weight)
				if offer.Hosts.At(i) != c.Host {
					t.Errorf("host %d of the offer is not its candidate", i)
				}
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func TestSharedBlocksGiveWhatARebuildDoes(t *testing.T) {
	for seed, fields := range []string{"", localityWeights, "lb_policy: RING_HASH", "lb_policy: MAGLEV, " + localityWeights} {
		random, named := rand.New(rand.NewPCG(uint64(seed), 0)), 0
		newBlock := func() *Block[*host] {
			specs, odd := make([]spec, random.IntN(6)), random.IntN(2)
			for i := range specs {
				named++
				specs[i] = spec{
					name: strconv.Itoa(named), zone: strconv.Itoa(random.IntN(3)), zoneWeight: 1 + random.Uint32N(3), priority: random.Uint32N(4) / 3,
					weight: 1 + uint32(odd*random.IntN(2)), health: Health(odd * random.IntN(4)),
				}
			}
			list := members(t, specs...)
			if random.IntN(2) == 0 {
				for i := range list {
					list[i].Group = list[0].Group
				}
			}
			return &Block[*host]{Members: list}
		}
		config, zones := configOf(t, fields), zonesOf(t, "0", map[string]int{"0": 2, "1": 1, "2": 1})
		shared, blocks := New[*host](config, zones), []*Block[*host]{newBlock(), newBlock(), newBlock(), newBlock(), newBlock()}
		for step := 0; step < 200 && !t.Failed(); step++ {
			blocks = slices.Clone(blocks)
			blocks[random.IntN(len(blocks))] = newBlock()
			rebuilt := New[*host](config, zones)
			shared.Update(blocks, nil)
			rebuilt.Update(OneBlock(Flatten(blocks)), nil)
			equal(t, fmt.Sprintf("layout at step %d under %q", step, fields), layoutOf(t, shared), layoutOf(t, rebuilt))
		}
	}
}

func listsByPlace(c class[*host]) []*List[*host] {
	if c.placed == nil {
		return nil
	}
	return c.placed.byPlace
}
