package http2

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"
)

// FuzzEncoder takes each byte for a field, the end of a block or a new size of the table.
func FuzzEncoder(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, kinds := range []int{16, 48, 256} {
		steps := make([]byte, 5000)
		for i := range steps {
			steps[i] = byte(random.IntN(kinds))
		}
		f.Add(steps)
	}
	names := []string{":status", "date", "x-a", "x-b", "cookie"}
	f.Fuzz(func(t *testing.T, steps []byte) {
		var ours encoder
		var want bytes.Buffer
		var fields []hpack.HeaderField
		ours.init(initialTableSize)
		plain := hpack.NewEncoder(&want)
		for _, step := range steps {
			switch n := int(step); {
			case n%8 != 0:
				fields = append(fields, hpack.HeaderField{Name: names[n%len(names)], Value: strings.Repeat("v", n/5), Sensitive: n%7 == 0})
				must(t, plain.WriteField(fields[len(fields)-1]))
			case !bytes.Equal(ours.encode(fields), want.Bytes()):
				t.Fatalf("the encoding of %v is not hpack's", fields)
			default:
				fields = nil
				want.Reset()
				if n >= 224 {
					ours.setTableSize(uint32(n-224) * 200)
					plain.SetMaxDynamicTableSize(uint32(n-224) * 200)
				}
			}
		}
	})
}
