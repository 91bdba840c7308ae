package hcm

import (
	"bufio"
	"bytes"
	"net/textproto"
	"slices"
	"strings"
	"testing"
)

// Whatever came before a head, and however it is cut up, the watch notices if net/http would find both fields in it.
func FuzzFramingWatch(f *testing.F) {
	f.Add("", "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", uint8(1))
	f.Add("body", "transfer-encoding:chunked\n \r\nCONTENT-LENGTH:\n 1\n\n", uint8(7))
	f.Add("", "Content-Length: 1\r\n\r\nTransfer-Encoding: chunked\r\n\r\n", uint8(200))
	f.Fuzz(func(t *testing.T, before, head string, size uint8) {
		var w framingWatch
		data := []byte(before + "POST / HTTP/1.1\r\n" + head)
		for piece := range slices.Chunk(data, int(size)+1) {
			w.scan(piece)
		}
		h, err := textproto.NewReader(bufio.NewReader(strings.NewReader(head))).ReadMIMEHeader()
		if err == nil && h["Content-Length"] != nil && h["Transfer-Encoding"] != nil && !w.ambiguous.Load() {
			t.Fatalf("missed %q", head)
		}
		if lower := bytes.ToLower(data); w.ambiguous.Load() && (!bytes.Contains(lower, []byte(lengthField)) || !bytes.Contains(lower, []byte(encodingField))) {
			t.Fatalf("set off by %q", data)
		}
	})
}
