package probe

import (
	"context"
	"net/http"
	"testing"

	"github.com/hearth/hearth/internal/test/canned"
	"github.com/hearth/hearth/upstream/extension"
)

// FuzzReply checks that no answer makes a check hang or keep more than it should.
func FuzzReply(f *testing.F) {
	f.Add(canned.OKInHTTP1)
	f.Add(canned.OKInHTTP2)
	f.Fuzz(func(t *testing.T, answer string) {
		for greeting, exchange := range map[string]func(context.Context, *extension.Link, *request, string) (reply, error){
			"": exchangeHTTP1, canned.HTTP2Greeting: exchangeHTTP2,
		} {
			conn := canned.New(greeting, answer)
			conn.HangsUp = true
			got, _ := exchange(t.Context(), &extension.Link{Conn: conn}, &request{method: http.MethodGet, path: "/", keep: 8}, "h")
			if serving(got); len(got.body) > 8 {
				t.Errorf("kept %q", got.body)
			}
		}
	})
}

func TestAuthorityIsAlwaysAHost(t *testing.T) {
	if got := authority("", "outbound|80||web.test\r\n"); got != "outbound_80__web.test__" {
		t.Error(got)
	}
}

// FuzzBlocks checks that it does not matter where a TCP answer is cut.
func FuzzBlocks(f *testing.F) {
	f.Add([]byte("po"), []byte("ng"), []byte("xp"), []byte("ong"))
	f.Fuzz(func(t *testing.T, a, b, first, second []byte) {
		want, _ := blocks{a, b}.consume([]byte(string(first) + string(second)))
		missing, tail := blocks{a, b}.consume(first)
		if got, _ := missing.consume([]byte(string(tail) + string(second))); len(got) != len(want) {
			t.Errorf("%d blocks are missing, want %d", len(got), len(want))
		}
	})
}
