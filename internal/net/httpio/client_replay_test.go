package httpio

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/hearth/hearth/internal/test/bubble"
)

func nextBody(t *testing.T, r *Replay) io.ReadCloser {
	t.Helper()
	body, err := r.Body()
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func TestReplayKeepsWhatFitsItsLimit(t *testing.T) {
	for limit, repeatable := range map[int64]bool{6: true, 5: false} {
		r := NewReplay(io.NopCloser(iotest.OneByteReader(strings.NewReader("abcdef"))), limit)
		if _, err := io.ReadFull(nextBody(t, r), make([]byte, 3)); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(nextBody(t, r)); string(got) != "abcdef" || err != nil {
			t.Errorf("limit %d: the second attempt got %q, %v", limit, got, err)
		}
		if whole, ok := r.Whole(); ok != repeatable || ok && string(whole) != "abcdef" {
			t.Errorf("limit %d: Whole is %q, %v", limit, whole, ok)
		}
		if _, err := r.Body(); (err == nil) != repeatable {
			t.Errorf("limit %d: a third attempt gives %v", limit, err)
		}
	}
}

func TestReplayHandsABlockedReadToTheNextAttempt(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		source, client := io.Pipe()
		r := NewReplay(source, 2) // the blocked read outgrows it
		first := nextBody(t, r)
		go func() {
			if n, err := first.Read(make([]byte, 8)); n != 0 || !errors.Is(err, ErrStreamClosed) {
				t.Errorf("the attempt that was given up read %d, %v", n, err)
			}
		}()
		synctest.Wait()
		second := nextBody(t, r)
		r.Commit()
		go func() {
			_, _ = io.WriteString(client, "abc")
			_, _ = io.WriteString(client, "def")
			client.Close()
		}()
		if got, err := io.ReadAll(second); string(got) != "abcdef" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestReplayClosesItsSourceWithTheLastAttempt(t *testing.T) {
	for _, commitFirst := range []bool{true, false} {
		source, client := io.Pipe()
		r := NewReplay(source, 2)
		body := nextBody(t, r)
		if commitFirst {
			r.Commit()
		}
		body.Close()
		if !commitFirst {
			r.Commit()
		}
		if _, err := client.Write([]byte("x")); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("a write to the source gives %v", err)
		}
	}
}

func TestReplayDoesNotRepeatABrokenBody(t *testing.T) {
	r := NewReplay(io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF)), 2)
	if _, err := io.ReadAll(nextBody(t, r)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("reading gives %v", err)
	}
	if _, err := r.Body(); !errors.Is(err, ErrNotKept) {
		t.Errorf("another attempt gives %v", err)
	}
}
