package layers_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy"
	"github.com/hearth/hearth/server"
	"github.com/hearth/hearth/server/internal/layers"
)

func TestListsAgreeWithTheKeysThatAreRead(t *testing.T) {
	var declared []string
	for fields := range (&config.Fields{Include: []*config.Fields{server.Fields, proxy.Fields}}).All() {
		declared = append(declared, fields.RuntimeKeys...)
	}
	for _, key := range declared {
		if !layers.Works(strings.ReplaceAll(key, "*", "x")) {
			t.Errorf("%s is read, but keys.go has it refused or reported", key)
		}
	}
	for _, key := range layers.Guards {
		if !slices.Contains(declared, key) {
			t.Errorf("keys.go has %s as read, but no package declares it", key)
		}
	}
}
