package sds

import (
	"bytes"
	"slices"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/control/warm"
	"github.com/hearth/hearth/internal/net/secret"
	"github.com/hearth/hearth/internal/proto/protoyaml"
	"github.com/hearth/hearth/internal/proto/xdswire"
)

const (
	// maxMentionDepth is deeper than any extension keeps a secret.
	maxMentionDepth = 32
	// maxMentionBytes is more than any SdsSecretConfig for ADS takes, and keeps the search linear.
	maxMentionBytes = 4 << 10
	// adsField is ConfigSource.ads as it is encoded. Bytes without it need no search.
	adsField = "\x1a\x00"
	// adsKey is the same field as the key of a Struct.
	adsKey = "\x0a\x03ads"
)

// Mentioned finds the secrets from ADS that are named in the bytes of a message, other than those known. It needs no
// descriptor, and so sees into extensions that Hearth lacks or skips. They are for a follower: some servers answer a
// state-of-the-world request only if it names every secret. It suits any goroutine.
func (m *Manager) Mentioned(wire []byte, known ...Needs) (needs Needs) {
	if !m.env.Sources.ADSIsStateOfTheWorld() {
		return nil
	}
	seen := map[string]bool{}
	for _, n := range slices.Concat(known...) {
		if n.holder.Source().GetAds() != nil {
			seen[n.holder.Name()] = true
		}
	}
	findMentions(wire, maxMentionDepth, func(ref *tlsv3.SdsSecretConfig) {
		if seen[ref.GetName()] {
			return
		}
		r, holder := config.NewReport(), &secret.NewHolders([]secret.Ref{{Name: ref.GetName(), Source: ref.GetSdsConfig()}})[0]
		if from := m.resolve(ref.GetName(), ref.GetSdsConfig(), r); r.Err() == nil {
			seen[ref.GetName()] = true
			needs = append(needs, need{holder, from})
		}
	})
	return needs
}

// Follow has a follower ask for secrets that nothing will use.
func (m *Manager) Follow(c *warm.Candidate, needs Needs) {
	for _, n := range needs {
		m.feed.Want(c, warm.Use[*delivered]{Source: n.source, Name: n.holder.Name(), Apply: func(*delivered) error { return nil }})
	}
}

// Follower returns a function that asks for secrets that nothing will use, until it is given others or c's version ends.
func (m *Manager) Follower(c *warm.Candidate) func(Needs) {
	stop := func() {}
	c.OnEnd(func() { stop() })
	return func(needs Needs) {
		stop()
		stop = m.env.Follow(func(c *warm.Candidate) { m.Follow(c, needs) })
	}
}

// findMentions takes each field that may be a message for one, and yields those that are exactly a name and a source of ADS,
// also in the form that they have in a TypedStruct.
func findMentions(wire []byte, depth int, yield func(*tlsv3.SdsSecretConfig)) {
	if depth == 0 || !bytes.Contains(wire, []byte(adsField)) && !bytes.Contains(wire, []byte(adsKey)) {
		return
	}
	if ref := asMention(wire); ref != nil {
		yield(ref)
		return
	}
	for f, rest, ok := xdswire.ReadField(wire); ok; f, rest, ok = xdswire.ReadField(rest) {
		if f.Delimited {
			findMentions(f.Value, depth-1, yield)
		}
	}
}

func asMention(wire []byte) *tlsv3.SdsSecretConfig {
	if len(wire) > maxMentionBytes {
		return nil
	}
	ref := new(tlsv3.SdsSecretConfig)
	var err error
	if s := new(structpb.Struct); proto.Unmarshal(wire, s) == nil && s.GetFields()["name"] != nil {
		err = protoyaml.FromStruct(s, ref)
	} else {
		err = proto.Unmarshal(wire, ref)
	}
	if err != nil || ref.GetName() == "" || ref.GetSdsConfig().GetAds() == nil {
		return nil
	}
	for _, m := range []proto.Message{ref, ref.GetSdsConfig(), ref.GetSdsConfig().GetAds()} {
		if len(m.ProtoReflect().GetUnknown()) > 0 {
			return nil
		}
	}
	return ref
}
