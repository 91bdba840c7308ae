package hcm

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hearth/hearth/internal/test/bubble"
)

// A gRPC status without messages must leave as one frame that ends the stream, even if the process is held up.
func TestHeadOfAnEmptyResponseIsNotSentAhead(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		body, upstream := io.Pipe()
		time.AfterFunc(2*headDelay, func() { upstream.Close() })
		f, w := forwarding{exchange: new(exchange)}, httptest.NewRecorder()
		f.copyBody(t.Context(), w, &http.Response{Body: body, ContentLength: 0})
		if w.Flushed {
			t.Error("the head was flushed")
		}
	})
}
