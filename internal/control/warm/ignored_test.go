package warm

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/hearth/hearth/config"
)

func TestIgnoredLogNotesEachFeatureOnce(t *testing.T) {
	var out bytes.Buffer
	r := config.NewReport()
	log := NewEnv(nil, slog.New(slog.NewTextHandler(&out, nil)), r).Ignored
	r.Ignore("a", "one")
	r.Ignore("b", "two")
	log.Note("cluster", "first", r.Ignored())
	log.Note("cluster", "second", r.Ignored())
	if text := out.String(); strings.Count(text, "name=first") != 2 || strings.Contains(text, "second") {
		t.Error(text)
	}
}
