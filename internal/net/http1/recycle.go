package http1

import (
	"io"
	"sync"
)

var (
	serverStreams = sync.Pool{New: func() any { return new(serverStream) }}
	clientStreams = sync.Pool{New: func() any { return new(clientStream) }}
)

// Recycle implements [httpio.Recycler]. It takes effect when the handler returns.
func (s *serverStream) Recycle() bool {
	s.recycled = s.body == nil
	return s.recycled
}

// retire follows finish.
func (s *serverStream) retire() {
	if s.recycled {
		room := s.room.Cleared()
		*s = serverStream{}
		s.room = room
		serverStreams.Put(s)
	}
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
