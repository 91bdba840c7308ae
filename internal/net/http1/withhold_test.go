package http1

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"testing"
)

func TestFlushNeverCompletesAResponseOfKnownLength(t *testing.T) {
	for _, body := range []string{"", "o", "ok"} {
		for _, ending := range []string{"End", "Reset"} {
			length := strconv.Itoa(len(body))
			withServer(t, length+" bytes and "+ending, func(r serverRig) {
				whole := "HTTP/1.1 200 OK\r\ncontent-length: " + length + "\r\n\r\n" + body
				s, want := r.ask(get), whole[:len(whole)-1]
				must(r, s.WriteHead(http.StatusOK, http.Header{"Content-Length": {length}}, false))
				_, err := io.WriteString(s, body)
				must(r, errors.Join(err, s.Flush(), s.Flush()))
				same(r, "before the end", r.text(), want)
				if ending == "End" {
					must(r, s.End(nil))
					want = whole
				} else {
					s.Reset()
				}
				same(r, "after the end", r.text(), want)
			})
		}
	}
}
