package protoyaml

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hearth/hearth/internal/proto/xdswire"
)

// MaxTextMessages is the most messages in a file of text protobuf. So many of the largest kind take about [MaxDecoded].
const MaxTextMessages = 300_000

var errTextMessages = fmt.Errorf("%w: the limit is %d messages in text protobuf", ErrLimit, MaxTextMessages)

// protobufReader returns the reader for one of protobuf's own formats, or nil for YAML and JSON.
func (d *decoder) protobufReader() func([]byte, proto.Message) {
	switch strings.ToLower(filepath.Ext(d.file)) {
	case ".pb":
		return d.binary
	case ".pb_text":
		return d.text
	}
	return nil
}

func (d *decoder) binary(data []byte, m proto.Message) {
	d.survey(data, m.ProtoReflect().Descriptor(), 1)
	switch {
	case d.stopped:
	case len(data) == 0:
		d.fail(node{}, errEmpty)
	case proto.Unmarshal(data, m) != nil:
		// What the survey took for fields is noise.
		d.faults, d.unknown = nil, nil
		d.fail(node{}, fmt.Errorf("not a %s in binary protobuf, which a name that ends in .pb announces", proto.MessageName(m)))
	}
}

// survey applies the limits to an encoded message before it is decoded, and finds its unknown fields. It leaves malformed
// bytes for the decoder to find, and what an Any holds for whoever unpacks it.
func (d *decoder) survey(wire []byte, md protoreflect.MessageDescriptor, depth int) {
	d.spend(node{}, messageBytes(md))
	if depth > MaxDepth {
		d.fail(node{}, errDepth)
	}
	var counts map[protowire.Number]int // of the elements of lists
	for !d.stopped {
		field, rest, ok := xdswire.ReadField(wire)
		if !ok {
			return
		}
		number := field.Number
		wire = rest
		switch fd := md.Fields().ByNumber(number); {
		case fd == nil:
			d.unknownAt(node{}, fmt.Errorf("%w of %s, with the number %d", ErrUnknownField, md.FullName(), number))
		case fd.Message() != nil && field.Delimited:
			outside := len(d.trail)
			d.push(string(fd.Name()), fieldStep)
			if fd.IsList() {
				if counts == nil {
					counts = map[protowire.Number]int{}
				}
				d.push("", counts[number])
				counts[number]++
			}
			d.survey(field.Value, fd.Message(), depth+1)
			d.trail = d.trail[:outside]
		case fd.IsList():
			d.spend(node{}, 32+len(field.Whole))
		}
	}
}

// textFault takes apart the errors of prototext, which have no type.
var textFault = regexp.MustCompile(`(?s)\(line (\d+):\d+\): (.*)`)

// textField finds a line that is neither blank nor a comment. "resources: []" is one, although it sets nothing.
var textField = regexp.MustCompile(`(?m)^\s*[^#\s]`)

func (d *decoder) text(data []byte, m proto.Message) {
	data = withoutBOM(data)
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("<")) > MaxTextMessages {
		d.fail(node{}, errTextMessages)
		return
	}
	options := prototext.UnmarshalOptions{RecursionLimit: MaxDepth}
	at, err := textError(options.Unmarshal(data, m))
	if errors.Is(err, ErrUnknownField) { // the parser stops at the first
		d.unknownAt(at, err)
		options.DiscardUnknown = true
		at, err = textError(options.Unmarshal(data, m))
	}
	if err == nil && !textField.Match(data) {
		err = errEmpty
	}
	d.fail(at, err)
}

func textError(err error) (at node, _ error) {
	if err == nil {
		return at, nil
	}
	text := err.Error()
	if parts := textFault.FindStringSubmatch(text); parts != nil {
		line, _ := strconv.ParseInt(parts[1], 10, 32)
		at.line, text = int32(line), parts[2]
	}
	text = text[:min(len(text), 2*maxShown)]
	if name, unknown := strings.CutPrefix(text, "unknown field: "); unknown {
		return at, fmt.Errorf("%w %s", ErrUnknownField, bare(name))
	}
	if strings.Contains(text, "exceeded maximum recursion depth") {
		return at, errDepth
	}
	if strings.HasPrefix(text, "unable to resolve message") {
		text += " (text protobuf can only name types that this program has; YAML, JSON and binary protobuf can name any)"
	}
	return at, errors.New("not valid text protobuf: " + strings.ToValidUTF8(text, ""))
}
