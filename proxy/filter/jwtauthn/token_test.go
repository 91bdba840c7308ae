package jwtauthn

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/internal/test/bubble"
)

var (
	encode  = base64.RawURLEncoding.EncodeToString
	testKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	testSet = `{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "` + encode(testKey.Public().(ed25519.PublicKey)) + `="}]}`
)

func sign(claims string) string {
	text := encode([]byte(`{"alg":"EdDSA"}`)) + "." + encode([]byte(claims))
	return text + "." + encode(ed25519.Sign(testKey, []byte(text)))
}

func testProvider(t testing.TB) *provider {
	keys, err := parseKeySet([]byte(testSet))
	if err != nil {
		t.Fatal(err)
	}
	return &provider{local: keys, maxLifetime: math.Inf(1), export: export{payloadHeader: "P", claims: []claimHeader{{"C", []string{"sub"}}}}}
}

func TestAVerifiedTokenCostsNoAllocationAndStillExpires(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		claims, _ := json.Marshal(map[string]int64{"exp": time.Now().Unix() + 10})
		p, ctx := testProvider(t), t.Context()
		token, _ := parseToken(sign(string(claims)))
		var got status
		if n := testing.AllocsPerRun(5, func() { _, got = p.verify(ctx, token, nil) }); n != 0 || got != verified {
			t.Errorf("got %q, with %v allocations", got, n)
		}
		time.Sleep(11 * time.Second)
		if _, got := p.verify(ctx, token, nil); got != expired {
			t.Errorf("got %q", got)
		}
	})
}

// FuzzToken checks that no change to a token gets other claims past the key.
func FuzzToken(f *testing.F) {
	const claims = `{"sub":"ann","aud":["a"],"exp":1e15}`
	f.Add("Bearer " + sign(claims))
	f.Add("Bearer " + strings.Replace(sign(claims), ".", ".\n", 1))
	f.Add("Bearer e30.e30.e30")
	p := testProvider(f)
	f.Fuzz(func(t *testing.T, line string) {
		head := &match.Head{Path: "/?access_token=" + line, Header: http.Header{"Authorization": {line}, "Cookie": {line}}}
		for _, l := range append(newLocations(nil), location{kind: inCookie, name: "t"}) {
			for _, found := range l.find(nil, head) {
				token, s := parseToken(found.text)
				if s.String() == "" {
					t.Fatalf("status %d has no text", s)
				}
				if s != verified {
					continue
				}
				proven, s := p.verify(t.Context(), token, nil)
				if s == verified && (proven.headers[0].Value != encode([]byte(claims)) || !httpio.ValidValue(proven.headers[1].Value)) {
					t.Errorf("%q passed with %v", line, proven.headers)
				}
			}
		}
	})
}

func FuzzKeySet(f *testing.F) {
	f.Add(testSet)
	f.Add(`{"keys": [{"kty": "RSA", "n": "AQAB", "e": "AQAB"}, {"kty": "oct", "k": "AA"}, {"kty": "OKP", "crv": "Ed25519", "x": "AA"}]}`)
	token, _ := parseToken(encode([]byte(`{"alg":"RS256"}`)) + ".e30.AQID")
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := parseKeySet([]byte(text)); err == nil && set.verify(token) == verified {
			t.Errorf("%q verifies a token that nobody signed", text)
		}
	})
}
