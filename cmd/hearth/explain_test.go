package main

import (
	"os"
	"testing"
)

func TestExplain(t *testing.T) {
	want(t, 1, "usage: hearth explain", "explain", "http://web/")
	admin, signals, exited := launch(t, "{}")
	eventually(t, func() bool {
		code, _ := hearth("status", "--admin", admin)
		return code == 0
	})
	want(t, 0, "Fails: listener a b: no active listener", "explain", "--admin", admin, "http://web/", "--listener", "a b")
	want(t, 1, `url: "web" is not`, "explain", "--admin", admin, "web")
	signals <- os.Interrupt
	<-exited
}
