package presence_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestOnlyItsStoreLinksADatabase(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".", "./boltstore", "./storetest").Output()
	must(t, err)
	if !strings.Contains(string(out), "go.etcd.io/bbolt") {
		t.Fatalf("go list did not list the dependencies:\n%s", out)
	}
	for pkg := range strings.FieldsSeq(string(out)) {
		if strings.HasPrefix(pkg, "go.etcd.io/etcd/") || strings.HasPrefix(pkg, "github.com/jackc/") {
			t.Errorf("%s is linked", pkg)
		}
	}
}
