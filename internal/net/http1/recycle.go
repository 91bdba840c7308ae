package http1

import (
	"io"
	"sync"
)

var clientStreams = sync.Pool{New: func() any { return new(clientStream) }}

// Recycle implements [httpio.Recycler]. It takes effect when the handler returns.
func (s *serverStream) Recycle() bool {
	s.recycled = s.body == nil
	return s.recycled
}

// successor returns the stream for the connection's next request. It follows finish.
func (s *serverStream) successor() *serverStream {
	if !s.recycled {
		return new(serverStream)
	}
	room := s.room.Cleared()
	*s = serverStream{}
	s.room = room
	return s
}

// Recycle implements [httpio.Recycler]. A request's body or a failure may have left a goroutine or a timer behind.
func (s *clientStream) Recycle() bool {
	if s.sender != nil || s.end != io.EOF || s.writeFailed.Load() { //nolint:errorlint // settle stores io.EOF itself
		return false
	}
	room := s.room.Cleared()
	*s = clientStream{} // in place, where a literal with a field would be copied
	s.room = room
	clientStreams.Put(s)
	return true
}
