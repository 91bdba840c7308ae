package http2

import (
	"strings"

	"golang.org/x/net/http2/hpack"
)

// The first bits of a field's encoding (RFC 7541, section 6).
const (
	indexedBit      = 0x80
	addsToTableBit  = 0x40
	resizesTableBit = 0x20
)

const (
	// rememberAfter is how many blocks a connection sends before it is worth the memory for remembering fields.
	rememberAfter = 16
	// rememberedFields is a power of two.
	rememberedFields = 64
)

// encoder compresses header blocks with hpack. That looks each field up in four maps, and most fields are those of the last
// message. So a busy connection remembers the fields that were encoded as an index alone, for as long as the table stays as
// it is. The bytes are the same as hpack's.
type encoder struct {
	hpack  *hpack.Encoder
	block  []byte
	blocks int
	table  uint64 // rises with each change of the table
	known  *[rememberedFields]knownField
}

type knownField struct {
	name, value string
	table       uint64
	code        byte
}

func (e *encoder) init(tableLimit uint32) {
	e.hpack, e.table = hpack.NewEncoder(e), 1
	e.hpack.SetMaxDynamicTableSizeLimit(tableLimit)
}

func (e *encoder) setTableSize(size uint32) {
	e.hpack.SetMaxDynamicTableSize(size)
	e.table++
}

// Write takes one field from hpack.
func (e *encoder) Write(p []byte) (int, error) {
	e.block = append(e.block, p...)
	if p[0]&indexedBit == 0 && p[0]&(addsToTableBit|resizesTableBit) != 0 {
		e.table++
	}
	return len(p), nil
}

// encode returns a block that lasts until the next call.
func (e *encoder) encode(fields []hpack.HeaderField) []byte {
	e.blocks++
	if e.blocks == rememberAfter {
		e.known = new([rememberedFields]knownField)
	}
	for _, f := range fields {
		e.add(f)
	}
	block := e.block
	e.block = block[:0]
	if cap(block) > maxFrameLen {
		e.block = nil
	}
	return block
}

func (e *encoder) add(f hpack.HeaderField) {
	if e.known == nil || f.Sensitive {
		_ = e.hpack.WriteField(f)
		return
	}
	n := len(f.Name)
	k := &e.known[(n*7+int(f.Name[n-1])*3+int(f.Name[n/2])+len(f.Value))%rememberedFields]
	same := k.name == f.Name && k.value == f.Value
	if same && k.table == e.table {
		e.block = append(e.block, k.code)
		return
	}
	start := len(e.block)
	_ = e.hpack.WriteField(f)
	if len(e.block) != start+1 { // only an index takes a single byte
		return
	}
	if !same {
		k.name, k.value = f.Name, strings.Clone(f.Value) // the value may be part of a large head
	}
	k.table, k.code = e.table, e.block[start]
}
