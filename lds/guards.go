package lds

import (
	"crypto/sha256"
	"slices"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
)

// A guard is a text: its name, and where it has rules this mark and their digest. So a guard with other rules is another guard.
const rulesMark = "\x00"

// Guard declares that the filter, or one inside it, can deny a client. Call it once for each such filter, with its name.
//
// If an update adds a guard and then misses its deadline or cannot bind, the chain that it would replace is closed, and does
// not go on serving without the guard.
func (fc *FilterContext) Guard(name string) { fc.guards = append(fc.guards, name) }

// GuardBy is [FilterContext.Guard] for a filter whose configuration says whom it denies. A change of that counts as a new guard.
func (fc *FilterContext) GuardBy(name string, rules *anypb.Any) {
	var m proto.Message = rules
	if decoded, err := rules.UnmarshalNew(); err == nil { // maps are sent in any order
		m = decoded
	}
	fc.Guard(withRules(name, m))
}

func withRules(name string, rules proto.Message) string {
	wire, _ := proto.MarshalOptions{Deterministic: true}.Marshal(rules) // it has just been decoded
	digest := sha256.Sum256(wire)
	return name + rulesMark + string(digest[:16])
}

// transportGuards lists the ways in which a transport socket may deny a client.
func transportGuards(socket *anypb.Any, quiet config.Report) (guards []string) {
	cfg := new(tlsv3.DownstreamTlsContext)
	if config.TypeName(socket) != proto.MessageName(cfg) || quiet.Unwrap(socket).UnmarshalTo(cfg) != nil {
		return nil
	}
	guards = append(guards, "TLS")
	if check := cfg.GetCommonTlsContext().GetValidationContextType(); check != nil {
		guards = append(guards, withRules("a check of client certificates", &tlsv3.CommonTlsContext{ValidationContextType: check}))
	}
	if cfg.GetRequireClientCertificate().GetValue() {
		guards = append(guards, "a demand for client certificates")
	}
	return guards
}

// serves says whether the serving version has this very filter in its chain with that match.
func (b *builder) serves(match string, f *listenerv3.Filter) bool {
	old := new(listenerv3.FilterChain)
	if b.serving == nil || b.serving.byMatch[match] == nil || proto.Unmarshal(b.serving.byMatch[match].wire, old) != nil {
		return false
	}
	quiet := config.NewReport()
	wire := encode(f, quiet)
	return slices.ContainsFunc(old.GetFilters(), func(other *listenerv3.Filter) bool { return same(f, encode(other, quiet), wire) })
}

// newGuard describes the first guard of an update that the serving version does not have. Both lists are sorted, and the
// prefix goes before the guard's name.
func newGuard(update, serving []string, prefix string) (change string, found bool) {
	guard, found := firstExcess(update, serving)
	name, _, ruled := strings.Cut(guard, rulesMark)
	if ruled && slices.ContainsFunc(serving, func(old string) bool { return old != guard && strings.HasPrefix(old, name+rulesMark) }) {
		return "changes " + prefix + name, found
	}
	return "adds " + prefix + name, found
}

// exceeds says whether the first of two sorted lists has some text more often than the second.
func exceeds(list, other []string) bool {
	_, found := firstExcess(list, other)
	return found
}

func firstExcess(list, other []string) (excess string, found bool) {
	for _, text := range list {
		i, has := slices.BinarySearch(other, text)
		if !has {
			return text, true
		}
		other = other[i+1:]
	}
	return "", false
}
