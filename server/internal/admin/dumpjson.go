package admin

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/internal/proto/redact"
)

// dumpWriter writes a ConfigDump as JSON, one resource at a time: decoded and as text, a resource is many times its size.
type dumpWriter struct {
	out       *bufio.Writer
	rendering *sync.Mutex // shared by all readers, and not held while one of them is waited for
}

// configs writes sections of a dump, or entries of one. It takes them apart.
func (d dumpWriter) configs(configs []protoreflect.Message) {
	fmt.Fprint(d.out, "{\n \"configs\": [")
	for i, config := range configs {
		d.separate(i, 2)
		d.config(config)
	}
	fmt.Fprint(d.out, "\n ]\n}\n")
}

func (d dumpWriter) config(config protoreflect.Message) {
	lists, fields := config.New(), config.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.IsList() && field.Message() != nil && config.Has(field) {
			lists.Set(field, config.Get(field))
			config.Clear(field)
		}
	}
	head, err := anypb.New(config.Interface())
	abortOn(err)
	d.write(bytes.TrimSuffix(d.render(head, 2), []byte("\n  }")))
	for i := range fields.Len() {
		if field := fields.Get(i); lists.Has(field) {
			fmt.Fprintf(d.out, ",\n   %q: [", field.Name())
			for i, list := 0, lists.Get(field).List(); i < list.Len(); i++ {
				d.separate(i, 4)
				d.write(d.render(list.Get(i).Message().Interface(), 4))
			}
			fmt.Fprint(d.out, "\n   ]")
		}
	}
	fmt.Fprint(d.out, "\n  }")
}

// separate starts the i-th element of a list.
func (d dumpWriter) separate(i, depth int) {
	if i > 0 {
		fmt.Fprint(d.out, ",")
	}
	fmt.Fprint(d.out, "\n", strings.Repeat(" ", depth))
}

func (d dumpWriter) render(m proto.Message, depth int) []byte {
	d.rendering.Lock()
	defer d.rendering.Unlock()
	text, err := redact.JSON(m)
	abortOn(err)
	return bytes.ReplaceAll(bytes.TrimSpace(text), []byte("\n"), []byte("\n"+strings.Repeat(" ", depth)))
}

func (d dumpWriter) write(text []byte) {
	_, err := d.out.Write(text)
	abortOn(err)
}

// abortOn cuts a page that cannot be finished, so that it does not look complete.
func abortOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
