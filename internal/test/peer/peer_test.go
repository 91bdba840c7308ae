package peer

import (
	"io"
	"os"
	"testing"
	"time"
)

func TestAScriptThatEndsLeavesNoChild(t *testing.T) {
	output, log, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	p, err := Run(t.Context(), log, "/bin/sh", "-c", "sleep 30 &")
	log.Close()
	if err != nil {
		t.Fatal(err)
	}
	<-p.ended
	// The pipe ends with the last process that holds it.
	if err := output.SetReadDeadline(time.Now().Add(10 * time.Second)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(output); err != nil {
		t.Errorf("the child lives on: %v", err)
	}
}
