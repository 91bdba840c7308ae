package lds_test

import (
	"fmt"
	"testing"

	"github.com/envoyproxy/go-control-plane/pkg/cache/types"

	"github.com/hearth/hearth/lds"
)

// byPort has a matcher that gives the port of address one to a chain by name.
func byPort(chosen, secondName string) types.Resource {
	matcher := fmt.Sprintf(`{matcher_tree: {
		input: {name: port, typed_config: {"@type": type.googleapis.com/envoy.extensions.matching.common_inputs.network.v3.DestinationPortInput}},
		exact_match_map: {map: {"1": {action: {name: chain, typed_config: {"@type": %s, value: %s}}}}}}}`, sayType, chosen)
	return listener("front", one, `additional_addresses: [{address: %s}], filter_chain_matcher: %s, default_filter_chain: {%s},
		filter_chains: [{name: a, filter_chain_match: {destination_port: 2}, %s}, {name: %q, %s}]`,
		socketAddress(two), matcher, say("default"), say("a"), secondName, say("b"))
}

func TestMatcherNamesTheChain(t *testing.T) {
	inMemory(t, lds.ManagerOptions{}, func(r *rig) {
		r.serve(byPort("a", "b"))
		early := r.connected(one)
		equal(r, "answers", r.answer(early, r.open(two)), "a default")

		r.ack(byPort("b", "b"))
		equal(r, "after a change of the matcher", r.answer(early, r.open(one)), "a b")
		equal(r, "draining", early.ask("draining?"), "false")

		r.ack(byPort("absent", "b"))
		equal(r, "for a name that no chain has", r.answer(r.open(one)), "default")

		r.nack(`filter_chains\[1\].name: filter_chains\[0\] has it too`, byPort("a", "a"))
		r.nack(`filter_chains\[1\].name: is required`, byPort("a", ""))
	})
}

func TestMatcherThatIsNotLinkedIsALack(t *testing.T) {
	inMemory(t, lds.ManagerOptions{Filters: map[string]lds.Factory{}}, func(r *rig) {
		r.serve(listener("front", one, "filter_chains: [{%s}]", say("open")))
		r.nack(`filter_chain_matcher: unsupported.*import \S+/lds/chainmatcher`, byPort("a", "b"))
		equal(r, "answer", r.probe(one), "closed")
	})
}
