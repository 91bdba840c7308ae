package support

import (
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Check judges every field of m by the table. It does not look inside an Any: see [Report.Unpack].
func (r Report) Check(m proto.Message) {
	wire, err := proto.Marshal(m)
	r.Fail("", err)
	r.CheckWire(m.ProtoReflect().Descriptor(), wire)
}

// CheckWire is [Report.Check] for an encoded message. Reading the bytes costs far less than reflection does.
func (r Report) CheckWire(md protoreflect.MessageDescriptor, wire []byte) {
	w := walker{report: r, table: verdicts(), trail: make([]step, 0, 8)}
	w.message(md, wire)
}

// walker spells a path only when it has a finding.
type walker struct {
	report Report
	table  map[protoreflect.FullName]map[protoreflect.Name]verdict
	trail  []step
}

type step struct {
	field protoreflect.FieldDescriptor
	index int
}

func (w *walker) path(last protoreflect.Name) string {
	var b strings.Builder
	for _, s := range w.trail {
		b.WriteString(string(s.field.Name()))
		if s.field.IsList() {
			b.WriteString("[" + strconv.Itoa(s.index) + "]")
		}
		b.WriteByte('.')
	}
	return strings.TrimSuffix(b.String()+string(last), ".")
}

func (w *walker) message(md protoreflect.MessageDescriptor, wire []byte) {
	if len(w.trail) > protowire.DefaultRecursionLimit {
		w.report.Invalid("", "messages are nested too deeply")
		return
	}
	fields, table := md.Fields(), w.table[md.FullName()]
	var previous protowire.Number
	index := 0 // among the consecutive occurrences of a field, which is how every encoder writes a list
	for len(wire) > 0 {
		number, typ, n := protowire.ConsumeTag(wire)
		size := -1
		if n > 0 {
			size = protowire.ConsumeFieldValue(number, typ, wire[n:])
		}
		if size < 0 {
			w.report.Invalid(w.path(""), "not a valid %s", md.FullName())
			return
		}
		var body []byte
		if typ == protowire.BytesType {
			body, _ = protowire.ConsumeBytes(wire[n:])
		}
		empty := size == 1 && wire[n] == 0
		wire = wire[n+size:]
		if index++; number != previous {
			previous, index = number, 0
		}

		fd := fields.ByNumber(number)
		if fd == nil {
			w.report.Ignore(w.path(""), fmt.Sprintf("field number %d of %s is unknown", number, md.FullName()))
			continue
		}
		switch v := table[fd.Name()]; {
		case v == works || md.IsMapEntry():
			if inner := fd.Message(); inner != nil && !opaque(inner) {
				w.trail = append(w.trail, step{fd, index})
				w.message(inner, body)
				w.trail = w.trail[:len(w.trail)-1]
			}
		case v == offOnly && !empty:
			w.report.Unsupported(w.path(fd.Name()), string(fd.FullName()))
		case index > 0: // one finding for a whole list
		case v == rejected:
			w.report.Unsupported(w.path(fd.Name()), string(fd.FullName()))
		default:
			w.report.Ignore(w.path(fd.Name()), string(fd.FullName()))
		}
	}
}

// opaque says whether a message is a plain value, with no fields to judge.
func opaque(md protoreflect.MessageDescriptor) bool {
	return strings.HasPrefix(string(md.FullName()), "google.protobuf.")
}
