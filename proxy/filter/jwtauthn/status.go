package jwtauthn

// status is the outcome of a verification. Its numbers are Envoy's, and appear in metadata.
type status uint8

const (
	verified status = iota
	missing
	notYetValid
	expired
	badFormat
	headerBadBase64
	headerBadJSON
	headerBadAlg
	algNotImplemented
	headerBadKid
	payloadBadBase64
	payloadBadJSON
	issNotString
	subNotString
	iatNotInteger
	iatOutOfRange
	nbfNotInteger
	nbfOutOfRange
	expNotInteger
	expOutOfRange
	jtiNotString
	audNotString
	signatureBadBase64

	unknownIssuer      status = 24
	audienceNotAllowed status = 25
	verificationFails  status = 26
	noMatchingKey      status = 32
	fetchFailed        status = 40
)

var statusTexts = [...]string{
	verified:           "OK",
	missing:            "Jwt is missing",
	notYetValid:        "Jwt not yet valid",
	expired:            "Jwt is expired",
	badFormat:          "Jwt is not in the form of Header.Payload.Signature with two dots and 3 sections",
	headerBadBase64:    "Jwt header is an invalid Base64url encoded",
	headerBadJSON:      "Jwt header is an invalid JSON",
	headerBadAlg:       "Jwt header [alg] field is required and must be a string",
	algNotImplemented:  "Jwt header [alg] is not supported",
	headerBadKid:       "Jwt header [kid] field is not a string",
	payloadBadBase64:   "Jwt payload is an invalid Base64url encoded",
	payloadBadJSON:     "Jwt payload is an invalid JSON",
	issNotString:       "Jwt payload [iss] field is not a string",
	subNotString:       "Jwt payload [sub] field is not a string",
	iatNotInteger:      "Jwt payload [iat] field is not an integer",
	iatOutOfRange:      "Jwt payload [iat] field is not a positive 64 bit integer",
	nbfNotInteger:      "Jwt payload [nbf] field is not an integer",
	nbfOutOfRange:      "Jwt payload [nbf] field is not a positive 64 bit integer",
	expNotInteger:      "Jwt payload [exp] field is not an integer",
	expOutOfRange:      "Jwt payload [exp] field is not a positive 64 bit integer",
	jtiNotString:       "Jwt payload [jti] field is not a string",
	audNotString:       "Jwt payload [aud] field is not a string or string list",
	signatureBadBase64: "Jwt signature is an invalid Base64url encoded",
	unknownIssuer:      "Jwt issuer is not configured",
	audienceNotAllowed: "Audiences in Jwt are not allowed",
	verificationFails:  "Jwt verification fails",
	noMatchingKey:      "Jwks doesn't have key to match kid or alg from Jwt",
	fetchFailed:        "Jwks remote fetch is failed",
}

func (s status) String() string { return statusTexts[s] }
