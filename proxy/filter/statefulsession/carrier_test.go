package statefulsession

import (
	"bytes"
	"net/http"
	"testing"
	"time"
)

// FuzzCookie checks that any value can be read, and that one which was written holds until it expires.
func FuzzCookie(f *testing.F) {
	for _, seed := range []string{"127.0.0.1:80", "\x0a\x01a\x10\x01", "\x0b\x0c", ""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		now := time.Now()
		if address := addressIn(value, now); !bytes.Contains(value, []byte(address)) {
			t.Errorf("%q is not in %q", address, value)
		}
		h := http.Header{}
		(&cookie{name: "c", ttl: time.Minute}).write(h, string(value))
		written, err := http.ParseSetCookie(h.Get("Set-Cookie"))
		if err != nil {
			t.Fatal(err)
		}
		if fresh, stale := addressIn(decode(written.Value), now), addressIn(decode(written.Value), now.Add(time.Hour)); fresh != string(value) || stale != "" {
			t.Errorf("wrote %q; read %q, and an hour later %q", value, fresh, stale)
		}
	})
}
