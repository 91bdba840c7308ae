package admin

import (
	"bufio"
	"bytes"
	"fmt"
	"iter"
	"net/http"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var (
	jsonFormat   = protojson.MarshalOptions{UseProtoNames: true, Multiline: true, Indent: " "}
	withDefaults = protojson.MarshalOptions{UseProtoNames: true, Multiline: true, Indent: " ", EmitDefaultValues: true}
)

// writeProto writes a small message whole, with its fields that are zero.
func writeProto(w http.ResponseWriter, m proto.Message) {
	text, err := withDefaults.Marshal(m)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(bytes.TrimSuffix(text, []byte("\n")), '\n')) // a client that has gone needs no answer
}

// streamProto writes a message whose lists grow with the configuration. Levels says how deep those lists lie.
func streamProto(w http.ResponseWriter, m proto.Message, levels int) {
	j := newJSONWriter(w)
	j.message(m, levels, 0)
	j.end("\n")
}

// jsonWriter writes a page one element of a list at a time: decoded and as text, a resource is many times its size.
type jsonWriter struct {
	out     *bufio.Writer
	marshal func(proto.Message) ([]byte, error)
}

func newJSONWriter(w http.ResponseWriter) jsonWriter {
	w.Header().Set("Content-Type", "application/json")
	return jsonWriter{bufio.NewWriter(w), jsonFormat.Marshal}
}

// repeated is a field that is a list of messages.
type repeated struct {
	name     protoreflect.Name
	elements iter.Seq[proto.Message]
}

// split returns m's lists of messages, and a message with its other fields. It leaves m unchanged.
func split(message proto.Message) (proto.Message, []repeated) {
	m := message.ProtoReflect()
	head, fields := m.New(), m.Descriptor().Fields()
	var lists []repeated
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case !m.Has(field):
		case field.IsList() && field.Message() != nil:
			lists = append(lists, repeated{field.Name(), func(yield func(proto.Message) bool) {
				list := m.Get(field).List()
				for i := range list.Len() {
					if !yield(list.Get(i).Message().Interface()) {
						return
					}
				}
			}})
		default:
			head.Set(field, m.Get(field))
		}
	}
	return head.Interface(), lists
}

// message writes m at that depth of indentation, and takes apart so many levels of its lists.
func (j jsonWriter) message(m proto.Message, levels, depth int) {
	var lists []repeated
	if levels > 0 {
		m, lists = split(m)
	}
	j.object(m, lists, levels, depth)
}

// object is [jsonWriter.message] for one whose first level of lists is given apart. An empty list is left out.
func (j jsonWriter) object(head proto.Message, lists []repeated, levels, depth int) {
	text, err := j.marshal(head)
	abortOn(err)
	newline := "\n" + strings.Repeat(" ", depth)
	text = bytes.ReplaceAll(bytes.TrimSpace(text), []byte("\n"), []byte(newline))
	if lists == nil {
		j.write(text)
		return
	}
	text = bytes.TrimSpace(bytes.TrimSuffix(text, []byte("}")))
	j.write(text)
	written := len(text) - len("{") // 0 unless a field has been
	for _, list := range lists {
		n := 0
		for element := range list.elements {
			if n == 0 {
				j.separate(written, depth+1)
				fmt.Fprintf(j.out, "%q: [", list.name)
			}
			j.separate(n, depth+2)
			j.message(element, levels-1, depth+2)
			n++
		}
		if n > 0 {
			fmt.Fprint(j.out, newline, " ]")
		}
		written += n
	}
	fmt.Fprint(j.out, newline, "}")
}

// separate starts the i-th element of a list.
func (j jsonWriter) separate(i, depth int) {
	if i > 0 {
		fmt.Fprint(j.out, ",")
	}
	fmt.Fprint(j.out, "\n", strings.Repeat(" ", depth))
}

func (j jsonWriter) write(text []byte) {
	_, err := j.out.Write(text)
	abortOn(err)
}

// end writes the last of the page.
func (j jsonWriter) end(text string) {
	fmt.Fprint(j.out, text)
	abortOn(j.out.Flush())
}

// abortOn cuts a page that cannot be finished, so that it does not look complete.
func abortOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
