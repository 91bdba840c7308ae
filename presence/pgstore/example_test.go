package pgstore_test

import (
	"context"
	"log"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/pgstore"
)

func ExampleOpen() {
	store, err := pgstore.Open(context.Background(), "postgres://controlplane@127.0.0.1/mesh", pgstore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	tracker, err := presence.New(store, presence.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer tracker.Close()
}
