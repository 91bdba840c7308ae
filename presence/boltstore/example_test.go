package boltstore_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/hearth/hearth/presence"
	"github.com/hearth/hearth/presence/boltstore"
)

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "presence")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "presence.db")

	store, err := boltstore.Open(path)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	tracker, err := presence.New(store, presence.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer tracker.Close()

	_, err = boltstore.Open(path)
	fmt.Println("a second instance is refused:", errors.Is(err, boltstore.ErrLocked))
	// Output: a second instance is refused: true
}
