package jwtauthn

import (
	"encoding/base64"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-jose/go-jose/v4"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"
)

// maxNesting bounds the JSON of a token, which is read before its signature is checked.
const maxNesting = 100

var algorithms = []jose.SignatureAlgorithm{
	jose.ES256, jose.ES384, jose.ES512, jose.HS256, jose.HS384, jose.HS512,
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.EdDSA,
}

// token is a parsed JWT. Requests share it, and nothing in it changes but proof.
type token struct {
	text            string
	header, payload *structpb.Struct
	encodedPayload  string

	alg, kid, issuer, subject string
	audiences                 []string // in the form of plainAudience
	notBefore, expiry         float64  // in seconds; infinite if absent

	proof atomic.Pointer[proof]
}

// parseToken checks the form of a token in the order that Envoy does, so that a client reads the same complaint.
func parseToken(text string) (*token, status) {
	parts := strings.SplitN(text, ".", 4)
	if len(parts) != 3 || slices.Contains(parts, "") {
		return nil, badFormat
	}
	t := &token{text: text, notBefore: math.Inf(-1), expiry: math.Inf(1)}
	var p parser
	t.header, _ = p.object(parts[0], headerBadBase64, headerBadJSON)
	t.alg = p.text(t.header, "alg", headerBadAlg)
	p.require(t.header.GetFields()["alg"] != nil, headerBadAlg)
	p.require(slices.Contains(algorithms, jose.SignatureAlgorithm(t.alg)), algNotImplemented)
	t.kid = p.text(t.header, "kid", headerBadKid)

	var payload []byte
	t.payload, payload = p.object(parts[1], payloadBadBase64, payloadBadJSON)
	t.encodedPayload = base64.RawURLEncoding.EncodeToString(payload) // the decoder has passed over any line breaks
	t.issuer = p.text(t.payload, "iss", issNotString)
	t.subject = p.text(t.payload, "sub", subNotString)
	p.time(t.payload, "iat", new(float64), iatNotInteger, iatOutOfRange)
	p.time(t.payload, "nbf", &t.notBefore, nbfNotInteger, nbfOutOfRange)
	p.time(t.payload, "exp", &t.expiry, expNotInteger, expOutOfRange)
	p.text(t.payload, "jti", jtiNotString)
	t.audiences = p.audiences(t.payload.GetFields()["aud"])

	_, err := base64.RawURLEncoding.DecodeString(parts[2])
	p.require(err == nil, signatureBadBase64)
	if p.status != verified {
		return nil, p.status
	}
	return t, verified
}

// parser keeps the first fault that it finds.
type parser struct{ status status }

func (p *parser) require(holds bool, otherwise status) {
	if !holds && p.status == verified {
		p.status = otherwise
	}
}

func (p *parser) object(part string, badBase64, badJSON status) (*structpb.Struct, []byte) {
	data, err := base64.RawURLEncoding.DecodeString(part)
	p.require(err == nil, badBase64)
	if p.status != verified {
		return nil, nil
	}
	object := new(structpb.Struct)
	p.require(protojson.UnmarshalOptions{RecursionLimit: maxNesting}.Unmarshal(data, object) == nil, badJSON)
	return object, data
}

func isString(v *structpb.Value) bool {
	_, ok := v.GetKind().(*structpb.Value_StringValue)
	return ok
}

func (p *parser) text(object *structpb.Struct, key string, notString status) string {
	v := object.GetFields()[key]
	p.require(v == nil || isString(v), notString)
	return v.GetStringValue()
}

func (p *parser) time(object *structpb.Struct, key string, seconds *float64, notNumber, outOfRange status) {
	v := object.GetFields()[key]
	if v == nil {
		return
	}
	_, isNumber := v.GetKind().(*structpb.Value_NumberValue)
	*seconds = v.GetNumberValue()
	p.require(isNumber, notNumber)
	p.require(0 <= *seconds && *seconds < math.MaxUint64, outOfRange)
}

func (p *parser) audiences(claim *structpb.Value) (audiences []string) {
	values := claim.GetListValue().GetValues()
	if claim != nil && claim.GetListValue() == nil {
		values = []*structpb.Value{claim}
	}
	for _, v := range values {
		p.require(isString(v), audNotString)
		audiences = append(audiences, plainAudience(v.GetStringValue()))
	}
	return audiences
}

// plainAudience drops what Envoy does not compare: an HTTP scheme and a final slash.
func plainAudience(audience string) string {
	rest, found := strings.CutPrefix(audience, "http://")
	if !found {
		rest = strings.TrimPrefix(audience, "https://")
	}
	return strings.TrimSuffix(rest, "/")
}
