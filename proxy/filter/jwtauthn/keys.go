package jwtauthn

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"
)

const (
	maxKeySet  = 1 << 20
	minHMACKey = 32 // bytes, by RFC 7518
)

// keySet is the keys of a provider at one time. It does not change.
type keySet struct{ keys []jose.JSONWebKey }

// parseKeySet reads a JWKS, or a map from key IDs to certificates in PEM. It passes over the keys that cannot verify a
// signature, and fails if none is left. Its errors quote no key.
func parseKeySet(data []byte) (*keySet, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	var document struct{ Keys []json.RawMessage }
	if json.Unmarshal(data, &document) != nil {
		return nil, errors.New(`is not a JSON object with a list of "keys"`)
	}
	set := &keySet{certificateKeys(data)}
	var first error
	for i, raw := range document.Keys {
		key, err := parseKey(raw)
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("has no usable key: keys[%d]: %w", i, err))
			continue
		}
		set.keys = append(set.keys, key)
	}
	if len(set.keys) == 0 {
		return nil, cmp.Or(first, errors.New(`has no "keys"`))
	}
	return set, nil
}

// parseKey gives go-jose only the members that Envoy reads, so that it finds no fault with the others, and takes the
// padding off them.
func parseKey(raw []byte) (key jose.JSONWebKey, err error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(raw, &members) != nil {
		return key, errors.New("is not an object")
	}
	kept := map[string]string{}
	for _, name := range []string{"kty", "kid", "alg", "use", "crv", "n", "e", "x", "y", "k"} {
		var value string
		if json.Unmarshal(members[name], &value) != nil {
			continue
		}
		if len(name) == 1 {
			value = strings.TrimRight(value, "=")
		}
		kept[name] = value
	}
	raw, _ = json.Marshal(kept) // strings cannot fail
	if err := key.UnmarshalJSON(raw); err != nil {
		return key, err
	}
	if secret, ok := key.Key.([]byte); ok && len(secret) < minHMACKey {
		return key, fmt.Errorf("an HMAC key of fewer than %d bytes: %w", minHMACKey, errors.ErrUnsupported)
	}
	if key.Use == "enc" {
		return key, errors.New("is for encryption")
	}
	return key, nil
}

func certificateKeys(data []byte) (keys []jose.JSONWebKey) {
	var byID map[string]string
	if json.Unmarshal(data, &byID) != nil {
		return nil
	}
	for id, text := range byID {
		block, _ := pem.Decode([]byte(text))
		if block == nil {
			continue
		}
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			keys = append(keys, jose.JSONWebKey{KeyID: id, Key: cert.PublicKey})
		}
	}
	return keys
}

// verify checks a token's signature. The type of a key decides which algorithms it serves, so a public key is never
// taken for a shared secret.
func (s *keySet) verify(t *token) status {
	signed, err := jose.ParseSignedCompact(t.text, algorithms)
	if err != nil || t.header.GetFields()["crit"] != nil { // no extension is understood
		return verificationFails
	}
	outcome := noMatchingKey
	for i := range s.keys {
		key := &s.keys[i]
		if t.kid != "" && key.KeyID != "" && key.KeyID != t.kid || key.Algorithm != "" && key.Algorithm != t.alg {
			continue
		}
		if _, err := signed.Verify(key.Key); err == nil {
			return verified
		}
		outcome = verificationFails
	}
	return outcome
}
