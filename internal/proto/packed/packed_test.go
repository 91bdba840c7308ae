package packed

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func noise(rng *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

// checkAll packs each original, and then checks each result against its own and against the one before.
func checkAll(t *testing.T, originals ...[]byte) (held int) {
	t.Helper()
	var p Packer
	var all []Bytes
	for _, wire := range originals {
		lent := bytes.Clone(wire)
		all = append(all, p.Pack(lent))
		clear(lent)
	}
	var buffer []byte
	for i, b := range all {
		wire, before := originals[i], max(i-1, 0)
		if got := b.Bytes(); got == nil || !bytes.Equal(got, wire) || !bytes.Equal(b.Borrow(&buffer), wire) || b.Len() != len(wire) {
			t.Fatalf("got back %q, want %q", got, wire)
		}
		if !b.Is(wire) || !b.Equal(Of(wire)) || !Of(wire).Equal(b) || !b.Equal(p.Pack(wire)) || b.Equal(Bytes{}) {
			t.Fatalf("%q is not itself", wire)
		}
		if want := bytes.Equal(wire, originals[before]); b.Is(originals[before]) != want || b.Equal(all[before]) != want {
			t.Fatalf("%q and %q: want equal = %v", wire, originals[before], want)
		}
		held += len(b.code)
	}
	return held
}

func TestResourcesThatAreAlikeTakeLittle(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	shapes := [][]byte{noise(rng, 1000), noise(rng, 1000), noise(rng, 1000)}
	var originals [][]byte
	for i := range 300 {
		shape, name := shapes[i%3], fmt.Appendf(nil, "service-%d", i)
		originals = append(originals, slices.Concat(name, shape[:400], name, shape[400:]))
	}
	if held := checkAll(t, originals...); held > 300*100 {
		t.Errorf("300 resources of 1 kB take %d bytes", held)
	}
}

func TestEveryByteCounts(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	shape := noise(rng, 900)
	wire := slices.Concat(shape[:600], noise(rng, 300), shape[600:], []byte("end"))
	var p, other Packer
	p.Pack(shape)
	other.Pack(wire)
	b := p.Pack(wire)
	if !b.isPacked() {
		t.Fatal("it was not packed")
	}
	for i := range wire {
		wire[i]++
		if b.Is(wire) || b.Equal(Of(wire)) || Of(wire).Equal(b) || b.Equal(other.Pack(wire)) {
			t.Fatalf("a change of byte %d is missed", i)
		}
		wire[i]--
	}
}

func TestValuesOutliveTheirDictionary(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	originals := [][]byte{{}}
	for range 100 {
		shape := noise(rng, rng.IntN(maxPacked+500))
		originals = append(originals, shape, shape, slices.Concat(shape[len(shape)/3:], noise(rng, rng.IntN(600))))
	}
	checkAll(t, originals...)
}

func TestZeroIsNotEmpty(t *testing.T) {
	var none Bytes
	if none.Bytes() != nil || none.Is(nil) || !none.IsZero() || Of(nil).IsZero() || Of(nil).Bytes() == nil {
		t.Error("none and empty are confused")
	}
}

func FuzzPack(f *testing.F) {
	text := bytes.Repeat([]byte("outbound|80||a.svc.cluster.local"), 4)
	f.Add(text, append([]byte("b"), text...))
	f.Fuzz(func(t *testing.T, a, b []byte) { checkAll(t, a, b, slices.Concat(b, a), slices.Concat(a, b), a) })
}
