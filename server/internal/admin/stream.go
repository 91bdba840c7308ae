package admin

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// streamProto writes a message whose lists grow with the configuration, one element at a time. Levels says how deep those lists lie.
func streamProto(w http.ResponseWriter, m proto.Message, levels int) {
	w.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriter(w)
	dumpWriter{out: out}.message(m.ProtoReflect(), levels, 0)
	fmt.Fprintln(out)
	abortOn(out.Flush())
}

// message writes m, which it leaves unchanged, at that depth of indentation.
func (d dumpWriter) message(m protoreflect.Message, levels, depth int) {
	head, fields := m.New(), m.Descriptor().Fields()
	var lists []protoreflect.FieldDescriptor
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case !m.Has(field):
		case levels > 0 && field.IsList() && field.Message() != nil:
			lists = append(lists, field)
		default:
			head.Set(field, m.Get(field))
		}
	}
	text, err := jsonFormat.Marshal(head.Interface())
	abortOn(err)
	newline := "\n" + strings.Repeat(" ", depth)
	text = bytes.ReplaceAll(bytes.TrimSpace(text), []byte("\n"), []byte(newline))
	if lists == nil {
		d.write(text)
		return
	}
	text = bytes.TrimSpace(bytes.TrimSuffix(text, []byte("}")))
	d.write(text)
	written := len(text) - len("{") // 0 unless a field has been
	for i, field := range lists {
		d.separate(written+i, depth+1)
		fmt.Fprintf(d.out, "%q: [", field.Name())
		for i, list := 0, m.Get(field).List(); i < list.Len(); i++ {
			d.separate(i, depth+2)
			d.message(list.Get(i).Message(), levels-1, depth+2)
		}
		fmt.Fprint(d.out, newline, " ]")
	}
	fmt.Fprint(d.out, newline, "}")
}
