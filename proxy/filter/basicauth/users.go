package basicauth

import (
	"crypto/sha1"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
)

// users holds the digest of each user's password. SHA-1 is the one hash of htpasswd that Envoy takes.
type users map[string][sha1.Size]byte

// parseUsers reads an htpasswd file. Its errors quote nothing from it.
func parseUsers(text string) (users, error) {
	all, number := users{}, 0
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		number++
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		name, hash, _ := strings.Cut(line, ":")
		encoded, isSHA := strings.CutPrefix(hash, "{SHA}")
		digest, err := base64.StdEncoding.DecodeString(encoded)
		_, repeated := all[name]
		switch {
		case name == "" || hash == "":
			return nil, fmt.Errorf("line %d is not of the form user:hash", number)
		case !isSHA:
			return nil, fmt.Errorf("line %d: the hash does not start with {SHA}; make it with htpasswd -s", number)
		case err != nil || len(digest) != sha1.Size:
			return nil, fmt.Errorf("line %d: the hash is not a SHA-1 digest in Base64", number)
		case repeated:
			return nil, fmt.Errorf("line %d repeats a user", number)
		}
		all[name] = [sha1.Size]byte(digest)
	}
	return all, nil
}

// admit takes as long for a user who does not exist.
func (u users) admit(name, password string) bool {
	want, known := u[name]
	got := sha1.Sum([]byte(password))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && known
}
