// Package challenge writes the WWW-Authenticate header of the filters that ask a client for credentials.
package challenge

import (
	"net/http"
	"strings"

	"github.com/hearth/hearth/config/match"
)

// maxPath is how much of a request's path goes into a realm.
const maxPath = 256

// Realm returns Envoy's default realm: the URI that the client asked for.
func Realm(head *match.Head) string {
	return head.Scheme + "://" + head.Host + head.Path[:min(len(head.Path), maxPath)]
}

// Header returns a challenge. The realm may hold a client's text. Parameters are empty, or begin with a comma.
func Header(scheme, realm, parameters string) http.Header {
	realm = strings.ReplaceAll(strings.ReplaceAll(realm, `\`, `\\`), `"`, `\"`)
	return http.Header{"Www-Authenticate": {scheme + ` realm="` + realm + `"` + parameters}}
}
