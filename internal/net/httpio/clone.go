package httpio

import "net/http"

// CloneHeader is [http.Header.Clone], but keeps the order of the fields. It leaves out keys without values.
func CloneHeader(h http.Header) http.Header {
	if h == nil {
		return nil
	}
	var order Order
	order.Read(h)
	fields := make([]Field, 0, order.Len())
	for i := range order.Len() {
		entry := order.At(i)
		for _, value := range entry.Values {
			fields = append(fields, Field{Name: entry.Name, Value: value})
		}
	}
	return NewHeader(fields, 0)
}
