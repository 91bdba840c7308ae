package jwtauthn_test

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"go.uber.org/goleak"

	"github.com/hearth/hearth/config/match"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/filter/jwtauthn"
	"github.com/hearth/hearth/proxy/internal/proxytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// signer is a private key, with its ID and algorithm.
type signer jose.JSONWebKey

func newSigner(id string) signer {
	return signer{Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: id, Algorithm: "ES256"}
}

func (s signer) sign(claims string) string {
	key := jose.SigningKey{Algorithm: jose.SignatureAlgorithm(s.Algorithm), Key: jose.JSONWebKey(s)}
	return must(must(must(jose.NewSigner(key, nil)).Sign([]byte(claims))).CompactSerialize())
}

func keySet(signers ...signer) string {
	var set jose.JSONWebKeySet
	for _, s := range signers {
		key := jose.JSONWebKey(s)
		if _, shared := s.Key.([]byte); !shared {
			key = key.Public()
		}
		set.Keys = append(set.Keys, key)
	}
	return string(must(json.Marshal(set)))
}

func local(signers ...signer) string {
	return fmt.Sprintf("local_jwks: {inline_string: %q}", keySet(signers...))
}
func bearer(token string) string { return "Authorization: Bearer " + token }
func encode(text string) string  { return base64.RawURLEncoding.EncodeToString([]byte(text)) }

// at returns a claim that holds a time.
func at(claim string, offset time.Duration) string {
	return fmt.Sprintf("%q: %d", claim, time.Now().Add(offset).Unix())
}

const requireA = "rules: [{match: {prefix: /}, requires: {provider_name: a}}]"

// setup has a backend that answers with the target, and the headers whose names start with "X-J" or "Auth".
func setup(fields ...string) proxytest.Setup {
	return proxytest.Setup{
		Definitions: []filter.Definition{jwtauthn.Definition()},
		Filters:     proxytest.Filter("jwt", "filters.http.jwt_authn.v3.JwtAuthentication", proxytest.List(fields...)),
		Web: func(w http.ResponseWriter, r *http.Request) {
			shown := map[string][]string{}
			for name, values := range r.Header {
				if strings.HasPrefix(name, "X-J") || strings.HasPrefix(name, "Auth") {
					shown[name] = values
				}
			}
			fmt.Fprint(w, r.RequestURI, " ", strings.TrimPrefix(fmt.Sprint(shown), "map"))
		},
	}
}

func expect(t *testing.T, got proxytest.Answer, want string) {
	t.Helper()
	if got.String() != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadTokensAreDenied(t *testing.T) {
	key, rsaKey := newSigner("k"), must(rsa.GenerateKey(rand.Reader, 2048))
	p := setup("providers: {a: {issuer: i, audiences: [app], "+local(key, signer{Key: rsaKey, KeyID: "r"})+"}}", requireA).Start(t)
	const claims = `{"iss": "i", "aud": "app"}`
	with := func(more string) string { return key.sign(`{"iss": "i", "aud": "app", ` + more + `}`) }
	parts := strings.Split(key.sign(claims), ".")
	confused := signer{Key: must(x509.MarshalPKIXPublicKey(&rsaKey.PublicKey)), KeyID: "r", Algorithm: "HS256"}
	ownKey := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: newSigner("").Key}, &jose.SignerOptions{EmbedJWK: true}))
	critical := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key.Key}, new(jose.SignerOptions).WithBase64(false)))
	for name, c := range map[string][2]string{
		"good":                   {key.sign(claims), "200 / []"},
		"within the skew":        {with(at("exp", -10*time.Second) + "," + at("nbf", 10*time.Second)), "200 / []"},
		"audience as a URL":      {key.sign(`{"iss": "i", "aud": ["x", "https://app/"]}`), "200 / []"},
		"forged":                 {newSigner("k").sign(claims), "401 Jwt verification fails"},
		"changed":                {parts[0] + "." + encode(`{"iss":"i","aud":"app","sub":"root"}`) + "." + parts[2], "401 Jwt verification fails"},
		"public key as a secret": {confused.sign(claims), "401 Jwt verification fails"},
		"brings its own key":     {must(must(ownKey.Sign([]byte(claims))).CompactSerialize()), "401 Jwt verification fails"},
		"critical extension":     {must(must(critical.Sign([]byte(claims))).CompactSerialize()), "401 Jwt verification fails"},
		"unknown key":            {newSigner("other").sign(claims), "401 Jwks doesn't have key to match kid or alg from Jwt"},
		"unsigned":               {encode(`{"alg":"none"}`) + "." + parts[1] + ".", "401 Jwt is not in the form of Header.Payload.Signature with two dots and 3 sections"},
		"algorithm none":         {encode(`{"alg":"none"}`) + "." + parts[1] + ".AA", "401 Jwt header [alg] is not supported"},
		"no algorithm":           {encode(`{}`) + "." + parts[1] + ".AA", "401 Jwt header [alg] field is required and must be a string"},
		"expired":                {with(at("exp", -2*time.Minute)), "401 Jwt is expired"},
		"expired at the epoch":   {with(`"exp": 0`), "401 Jwt is expired"},
		"early":                  {with(at("nbf", time.Hour)), "401 Jwt not yet valid"},
		"expiry as text":         {with(`"exp": "1"`), "401 Jwt payload [exp] field is not an integer"},
		"negative expiry":        {with(`"exp": -1`), "401 Jwt payload [exp] field is not a positive 64 bit integer"},
		"repeated claim":         {with(`"iss": "j"`), "401 Jwt payload is an invalid JSON"},
		"nested too deep":        {with(`"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200)), "401 Jwt payload is an invalid JSON"},
		"other issuer":           {key.sign(`{"iss": "j", "aud": "app"}`), "401 Jwt issuer is not configured"},
		"no issuer":              {key.sign(`{"aud": "app"}`), "401 Jwt issuer is not configured"},
		"other audience":         {key.sign(`{"iss": "i", "aud": "x"}`), "403 Audiences in Jwt are not allowed"},
		"no audience":            {key.sign(`{"iss": "i"}`), "403 Audiences in Jwt are not allowed"},
		"text after it":          {key.sign(claims) + ", x", "401 Jwt signature is an invalid Base64url encoded"},
	} {
		for range 2 { // the cache must change nothing
			if got := p.Get("/", bearer(c[0])).String(); got != c[1] {
				t.Errorf("%s: got %q, want %q", name, got, c[1])
			}
		}
	}
	p.Counts("http.test.jwt_authn.allowed", 6)
	p.Counts("http.test.jwt_authn.jwt_cache_hit", 3)
	for want, got := range map[string]proxytest.Answer{
		`Bearer realm="http://site.test/a"`:                        p.Get("/a"),
		`Bearer realm="http://site.test/a", error="invalid_token"`: p.Get("/a", bearer("x")),
	} {
		if challenge := got.Header.Get("WWW-Authenticate"); challenge != want {
			t.Errorf("got %s, want %s", challenge, want)
		}
	}
}

func TestEveryKindOfKey(t *testing.T) {
	rsaKey := must(rsa.GenerateKey(rand.Reader, 2048))
	signers := []signer{
		{Key: rsaKey, Algorithm: "RS256"}, {Key: rsaKey, Algorithm: "PS512"}, {Key: make([]byte, 64), Algorithm: "HS512"},
		{Key: ed25519.NewKeyFromSeed(make([]byte, 32)), Algorithm: "EdDSA"},
		{Key: must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)), Algorithm: "ES384"},
	}
	keys := strings.Replace(keySet(signers...), `[`, `[{"kty": "new"}, 7, `, 1)
	keys = strings.ReplaceAll(keys, `"e":"AQAB"`, `"e":"AQAB","x5t":"not a digest"`)
	p := setup(fmt.Sprintf("providers: {a: {local_jwks: {inline_string: %q}}}", keys), requireA).Start(t)
	for _, s := range signers {
		expect(t, p.Get("/", bearer(s.sign("{}"))), "200 / []")
	}
	expect(t, p.Get("/", bearer(signer{Key: rsaKey, Algorithm: "RS384"}.sign("{}"))), "401 Jwks doesn't have key to match kid or alg from Jwt")
}

func TestSubjectsAndLifetimes(t *testing.T) {
	key := newSigner("k")
	p := setup("providers: {a: {subjects: {prefix: ok}, max_lifetime: 600s, "+local(key)+"}, b: {require_expiration: true, "+local(key)+"}}",
		"rules: [{match: {prefix: /a}, requires: {provider_name: a}}, {match: {prefix: /b}, requires: {provider_name: b}}]").Start(t)
	for request, want := range map[[2]string]int{
		{"/a", `"sub": "ok",` + at("exp", time.Minute)}: 200, {"/a", `"sub": "no",` + at("exp", time.Minute)}: 401,
		{"/a", `"sub": "ok",` + at("exp", time.Hour)}: 401, {"/a", `"sub": "ok"`}: 401, {"/b", ""}: 401, {"/b", at("exp", time.Hour)}: 200,
	} {
		if got := p.Get(request[0], bearer(key.sign("{"+request[1]+"}"))); got.StatusCode != want {
			t.Errorf("%v: got %v, want %d", request, got, want)
		}
	}
}

func TestABadTokenCannotRideAlong(t *testing.T) {
	key := newSigner("k")
	good, bad := key.sign("{}"), newSigner("k").sign("{}")
	for _, requires := range []string{"provider_name: a", "allow_missing: {}", "requires_any: {requirements: [{provider_name: a}, {allow_missing: {}}]}"} {
		p := setup(`providers: {a: {from_headers: [{name: x-jwt, value_prefix: "t="}], from_params: [t], from_cookies: [t], `+local(key)+"}}",
			"rules: [{match: {prefix: /}, requires: {"+requires+"}}]").Start(t)
		for _, request := range [][]string{
			{"/", "X-Jwt: t=" + good, "X-Jwt: t=" + bad}, {"/", "X-Jwt: t=" + bad, "X-Jwt: t=" + good}, {"/", "X-Jwt: T=" + bad, "X-Jwt: t=" + good},
			{"/?t=" + good + "&t=" + bad}, {"/?t=" + good + "&%74=" + bad}, {"/?t=" + bad, "X-Jwt: t=" + good},
			{"/", "Cookie: t=" + good + "; t=" + bad}, {"/", "Cookie: t=" + bad, "X-Jwt: t=" + good},
		} {
			if got := p.Get(request[0], request[1:]...); got.StatusCode != 401 {
				t.Errorf("%s: %q got %v", requires, request, got)
			}
		}
		expect(t, p.Get("/p?a=%20&t="+good+"&b"), "200 /p?a=%20&b []")
		expect(t, p.Get("/", `Cookie: a=b; t="`+good+`"`), "200 / []")
		expect(t, p.Get("/", "X-Jwt: u=1, t="+good), "200 / []")
	}
}

func TestRequirements(t *testing.T) {
	a, b := newSigner("a"), newSigner("b")
	rules := ""
	for path, requires := range map[string]string{
		"any":      "requires_any: {requirements: [{provider_name: a}, {provider_name: b}]}",
		"all":      "requires_all: {requirements: [{provider_name: a}, {provider_name: b}]}",
		"optional": "requires_any: {requirements: [{provider_name: a}, {provider_name: b}, {allow_missing: {}}]}",
		"missing":  "allow_missing: {}",
		"failed":   "allow_missing_or_failed: {}",
		"audience": "provider_and_audiences: {provider_name: a, audiences: [x]}",
	} {
		rules += fmt.Sprintf("{match: {path: /%s}, requires: {%s}}, ", path, requires)
	}
	p := setup("providers: {a: {issuer: a, "+local(a)+"}, b: {issuer: b, from_headers: [{name: x-b}], "+local(b)+"}}",
		"rules: ["+rules+"{match: {prefix: /open}}, {match: {prefix: /}, requirement_name: n}]", "requirement_map: {n: {provider_name: b}}").Start(t)
	goodA, goodB := bearer(a.sign(`{"iss": "a"}`)), "X-B: "+b.sign(`{"iss": "b"}`)
	clients := [][]string{nil, {goodA}, {goodB}, {goodA, goodB}, {bearer(b.sign(`{"iss": "a"}`))}, {bearer(b.sign(`{"iss": "b"}`))}}
	for path, want := range map[string]string{
		"/any":      "[401 200 200 200 401 401]",
		"/all":      "[401 401 401 200 401 401]",
		"/optional": "[200 200 200 200 401 401]",
		"/missing":  "[200 200 200 200 401 401]",
		"/failed":   "[200 200 200 200 200 200]",
		"/audience": "[401 403 401 403 403 401]",
		"/open":     "[200 200 200 200 200 200]",
		"/named":    "[401 401 200 200 401 401]",
	} {
		var got []int
		for _, headers := range clients {
			got = append(got, p.Get(path, headers...).StatusCode)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, want %s", path, got, want)
		}
	}
}

func TestOneProviderDoesNotVouchForAnother(t *testing.T) {
	a := newSigner("k")
	p := setup("providers: {a: {"+local(a)+"}, b: {"+local(newSigner("k"))+"}}",
		"rules: [{match: {prefix: /b}, requires: {provider_name: b}}, {match: {prefix: /}, requires: {provider_name: a}}]").Start(t)
	token := bearer(a.sign("{}"))
	expect(t, p.Get("/", token), "200 / []")
	expect(t, p.Get("/b", token), "401 Jwt verification fails")
}

func perRoute(prefix, fields string) string {
	return fmt.Sprintf("{match: {prefix: %s}, route: {cluster: web}, typed_per_filter_config: {jwt: %s}}", prefix,
		proxytest.Typed("filters.http.jwt_authn.v3.PerRouteConfig", fields))
}

func TestClaimsGoToHeadersThatNoClientCanSet(t *testing.T) {
	key := newSigner("k")
	s := setup(`providers: {a: {forward_payload_header: x-jp, pad_forward_payload_header: true, claim_to_headers: [
		{header_name: x-j1, claim_name: sub}, {header_name: x-j2, claim_name: n.m}, {header_name: x-j3, claim_path: [{key: a.b}]},
		{header_name: x-j4, claim_name: list}, {header_name: x-j5, claim_name: absent}], `+local(key)+"}}",
		"requirement_map: {n: {provider_name: a}}, bypass_cors_preflight: true")
	s.Routes = proxytest.List(perRoute("/off", "disabled: true"), perRoute("/wrong", "requirement_name: m"), perRoute("/", "requirement_name: n"))
	p := s.Start(t)
	claims := `{"sub": "a\r\nb: c", "n": {"m": 12345678901}, "a.b": true, "list": ["x"]} `
	expect(t, p.Get("/", bearer(key.sign(claims)), "X-J1: root", "X-J2: 0", "X-J5: root", "X-Jp: e30"),
		`200 / [X-J2:[12345678901] X-J3:[true] X-J4:[WyJ4Il0=] X-Jp:[`+base64.URLEncoding.EncodeToString([]byte(claims))+`]]`)
	expect(t, p.Get("/off", "X-J1: root"), "200 /off []")
	expect(t, p.Do("OPTIONS", "/", nil, "Origin: o", "Access-Control-Request-Method: GET", "X-J1: root"), "200 / []")
	expect(t, p.Do("OPTIONS", "/", nil, "Origin: o"), "401 Jwt is missing")
	expect(t, p.Get("/wrong", bearer(key.sign("{}"))), "403 Failed JWT authentication: Wrong requirement_name: m")
}

func TestRoutesMatchOnClaims(t *testing.T) {
	key := newSigner("k")
	s := setup(`providers: {a: {payload_in_metadata: p, header_in_metadata: h, failed_status_in_metadata: f, forward: true, clear_route_cache: true,
		normalize_payload_in_metadata: {space_delimited_claims: [scope]}, `+local(key)+"}}",
		"rules: [{match: {prefix: /}, requires: {allow_missing_or_failed: {}}}]")
	const ns = "envoy.filters.http.jwt_authn"
	s.Routes = `{match: {prefix: /, dynamic_metadata: [{filter: ` + ns + `, path: [{key: p}, {key: scope}],
		value: {list_match: {one_of: {string_match: {exact: admin}}}}}]}, direct_response: {status: 200, body: {inline_string: admin}}},
		{match: {prefix: /}, route: {cluster: web}}`
	seen := make(chan string, 1)
	s.Probe(func(x *filter.Exchange) {
		seen <- fmt.Sprint(match.Lookup(x.Metadata, ns, "h", "kid").GetStringValue(), "/", match.Lookup(x.Metadata, ns, "f", "code").GetNumberValue())
	})
	p := s.Start(t)
	admin, user, forged := key.sign(`{"scope": "read  admin"}`), key.sign(`{"scope": "administer"}`), newSigner("k").sign(`{"scope": "admin"}`)
	for token, want := range map[string]string{
		admin: "200 admin k/0", user: "200 / [Authorization:[Bearer " + user + "]] k/0", forged: "200 / [Authorization:[Bearer " + forged + "]] /26",
	} {
		if got := p.Get("/", bearer(token)).String() + " " + <-seen; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAForgedClaimCannotChooseTheRoute(t *testing.T) {
	key := newSigner("k")
	s := setup("providers: {a: {claim_to_headers: [{header_name: x-j1, claim_name: sub}], clear_route_cache: true, "+local(key)+"}}",
		"rules: [{match: {prefix: /optional}, requires: {allow_missing: {}}}]")
	s.Routes = `{match: {prefix: /, headers: [{name: x-j1, string_match: {exact: root}}]}, direct_response: {status: 200, body: {inline_string: admin}}},
		{match: {prefix: /}, route: {cluster: web}}`
	p := s.Start(t)
	expect(t, p.Get("/optional", bearer(key.sign(`{"sub": "root"}`))), "200 admin")
	expect(t, p.Get("/optional", bearer(key.sign(`{"sub": "bob"}`)), "X-J1: root"), "200 /optional [X-J1:[bob]]")
	for _, target := range []string{"/optional", "/open"} {
		expect(t, p.Get(target, "X-J1: root"), "401 Jwt is missing")
		expect(t, p.Get(target, "X-J1: bob"), "200 "+target+" []")
	}
}

func TestARuleJudgesThePathThatRoutesSee(t *testing.T) {
	s := setup("providers: {a: {"+local(newSigner("k"))+"}}, strip_failure_response: true", "rules: [{match: {path: /admin}, requires: {provider_name: a}}]")
	s.Manager, s.Table = "normalize_path: true", "ignore_path_parameters_in_path_matching: true"
	p := s.Start(t)
	for _, target := range []string{"/admin", "/admin?a", "/%61dmin", "/a/../admin", "/admin;a=b"} {
		expect(t, p.Get(target), "401")
	}
	expect(t, p.Get("/other"), "200 /other []")
}

func TestBadConfigurationNamesItsField(t *testing.T) {
	keys := local(newSigner("k"))
	for fields, want := range map[string]string{
		"providers: {a: {local_jwks: {inline_string: nonsense}}}":       "providers[a].local_jwks: is not a JSON object",
		`providers: {a: {local_jwks: {inline_string: '{"keys": []}'}}}`: `local_jwks: has no "keys"`,
		requireA: `rules[0].requires.provider_name: "a" is not in providers`,
		"rules: [{match: {prefix: /}, requirement_name: n}]":                              `"n" is not in requirement_map`,
		"providers: {a: {claim_to_headers: [{header_name: x}], " + keys + "}}":            "needs exactly one of claim_name and claim_path",
		"providers: {a: {remote_jwks: {http_uri: {uri: keys, cluster: c, timeout: 1s}}}}": "is not an http or https URL",
	} {
		if _, err := setup(fields).Try(t); err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), ` (in "front")`, ""), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestExtractOnlyMarksUnverifiedClaims(t *testing.T) {
	key := newSigner("k")
	p := setup("providers: {a: {issuer: i, claim_to_headers: [{header_name: x-j1, claim_name: sub}], "+local(key)+"}}",
		`rules: [{match: {prefix: /strict}, requires: {provider_name: a}},
		{match: {prefix: /own}, requires: {extract_only_without_validation: {verification_status_header: x-j2}}},
		{match: {prefix: /}, requires: {extract_only_without_validation: {}}}]`).Start(t)
	const claims, mark = `{"iss": "i", "sub": "me"}`, "X-Jwt-Signature-Verified"
	forged := newSigner("k").sign(claims)
	kept := "[Authorization:[Bearer " + forged + "] "
	expect(t, p.Get("/", "X-J1: root", mark+": true"), "200 / []")
	expect(t, p.Get("/", bearer(key.sign(claims))), "200 / [X-J1:[me]]")
	expect(t, p.Get("/", bearer(forged), mark+": true"), "200 / "+kept+"X-J1:[me] "+mark+":[false]]")
	expect(t, p.Get("/own", bearer(forged)), "200 /own "+kept+"X-J1:[me] X-J2:[false]]")
	expect(t, p.Get("/", bearer("junk")), "200 / [Authorization:[Bearer junk] "+mark+":[false]]")
	expect(t, p.Get("/strict", bearer(forged)), "401 Jwt verification fails")
}
