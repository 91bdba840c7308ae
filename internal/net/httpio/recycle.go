package httpio

// Recycler is a [ServerStream], or the [Body] of a response, whose memory can serve a later request. That spares a proxy
// most of what it would allocate.
type Recycler interface {
	// Recycle says that the caller has finished with it and with its message, and has given neither to anybody who could
	// still use it. A body must have been closed. The result says that the codec has finished with the request too.
	Recycle() bool
}

// Recycle is [Recycler.Recycle] for any value. One that is no Recycler is left alone.
func Recycle[T any](v T) bool {
	r, ok := any(v).(Recycler)
	return ok && r.Recycle()
}
