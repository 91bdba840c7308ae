package jwtauthn

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"math"
	"strconv"
	"strings"

	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/proxy/internal/headername"
)

// export is what a provider passes on from a good token.
type export struct {
	payloadHeader         string
	padPayload            bool
	claims                []claimHeader
	payloadKey, headerKey string // in the metadata
	spaceDelimited        []string
}

type claimHeader struct {
	name string
	path []string
}

// proof says that a provider has verified a token with a key set, and holds what it exports from that token.
type proof struct {
	by              *provider
	keys            *keySet
	headers         []httpio.Field
	payload, header *structpb.Value
}

func newExport(cfg *jwtv3.JwtProvider, r config.Report) export {
	e := export{
		padPayload: cfg.GetPadForwardPayloadHeader(), payloadKey: cfg.GetPayloadInMetadata(), headerKey: cfg.GetHeaderInMetadata(),
		spaceDelimited: cfg.GetNormalizePayloadInMetadata().GetSpaceDelimitedClaims(),
	}
	if name := cfg.GetForwardPayloadHeader(); name != "" {
		e.payloadHeader = headerName(name, r.At("forward_payload_header"))
	}
	for i, c := range cfg.GetClaimToHeaders() {
		r := r.Index("claim_to_headers", i)
		claim := claimHeader{name: headerName(c.GetHeaderName(), r.At("header_name"))}
		for _, segment := range c.GetClaimPath() {
			claim.path = append(claim.path, segment.GetKey())
		}
		if (c.GetClaimName() == "") == (claim.path == nil) {
			r.Invalid("", "needs exactly one of claim_name and claim_path")
		}
		if claim.path == nil {
			claim.path = strings.Split(c.GetClaimName(), ".")
		}
		e.claims = append(e.claims, claim)
	}
	return e
}

func headerName(name string, r config.Report) string {
	canonical, ok := headername.Settable(name)
	if !ok {
		r.Unsupported("", "a claim in the header "+strconv.Quote(name))
	}
	return canonical
}

// headerNames lists the headers that only the proxy may set.
func (e *export) headerNames() (names []string) {
	if e.payloadHeader != "" {
		names = append(names, e.payloadHeader)
	}
	for _, claim := range e.claims {
		names = append(names, claim.name)
	}
	return names
}

func (e *export) fill(p *proof, t *token) {
	if e.payloadHeader != "" {
		value := t.encodedPayload
		if e.padPayload {
			value += "==="[:-len(value)&3]
		}
		p.headers = append(p.headers, httpio.Field{Name: e.payloadHeader, Value: value})
	}
	for _, claim := range e.claims {
		v := structpb.NewStructValue(t.payload)
		for _, key := range claim.path {
			v = v.GetStructValue().GetFields()[key]
		}
		if text := claimText(v); text != "" && httpio.ValidValue(text) {
			p.headers = append(p.headers, httpio.Field{Name: claim.name, Value: text})
		}
	}
	p.payload, p.header = structpb.NewStructValue(e.normalize(t.payload)), structpb.NewStructValue(t.header)
}

// claimText is empty for a claim that is absent or null.
func claimText(v *structpb.Value) string {
	switch kind := v.GetKind().(type) {
	case *structpb.Value_StringValue:
		return kind.StringValue
	case *structpb.Value_BoolValue:
		return strconv.FormatBool(kind.BoolValue)
	case *structpb.Value_NumberValue:
		n := kind.NumberValue
		if 0 <= n && n < math.MaxUint64 && n == math.Trunc(n) {
			return strconv.FormatUint(uint64(n), 10)
		}
		return strconv.FormatFloat(n, 'f', 6, 64)
	case *structpb.Value_StructValue, *structpb.Value_ListValue:
		text, _ := json.Marshal(v.AsInterface()) // it came from JSON
		return base64.StdEncoding.EncodeToString(text)
	}
	return ""
}

func (e *export) normalize(payload *structpb.Struct) *structpb.Struct {
	if len(e.spaceDelimited) == 0 {
		return payload
	}
	claims := maps.Clone(payload.GetFields())
	for _, name := range e.spaceDelimited {
		if !isString(claims[name]) {
			continue
		}
		list := new(structpb.ListValue)
		for word := range strings.FieldsFuncSeq(claims[name].GetStringValue(), func(c rune) bool { return c == ' ' }) {
			list.Values = append(list.Values, structpb.NewStringValue(word))
		}
		claims[name] = structpb.NewListValue(list)
	}
	return &structpb.Struct{Fields: claims}
}
