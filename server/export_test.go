package server

// SetMaxHeld changes the limit on all resources together, which is too large for a test to reach.
func (s *Server) SetMaxHeld(bytes int) { s.env.Loop.Do(func() { s.env.MaxHeld = bytes }) }
