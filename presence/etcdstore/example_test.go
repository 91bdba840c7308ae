package etcdstore_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/etcdstore"
)

// A control plane can start before etcd does. Until etcd answers, every status
// is unknown.
func ExampleOpen() {
	dir, err := os.MkdirTemp("", "etcd")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	endpoints := []string{"unix://" + filepath.Join(dir, "not-yet.sock")} // or HOST:PORT

	store, err := etcdstore.Open(clientv3.Config{Endpoints: endpoints}, etcdstore.Options{Prefix: "/my-mesh/presence/"})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	tracker, err := presence.New(store, presence.Options{Instance: "cp-0"})
	if err != nil {
		log.Fatal(err)
	}
	defer tracker.Close()

	node, _ := tracker.Get("web-1")
	fmt.Println(node.Status)
	fmt.Println(tracker.Err())
	// Output:
	// unknown
	// presence: the store has not been read yet
}
