package server

import "errors"

// ReopenLogs opens the files of access logs and event logs again by their names, as is needed after they were rotated. A
// file that cannot be opened goes on as it was, and the error names it.
func (s *Server) ReopenLogs() error {
	return errors.Join(s.listeners.ReopenLogs(), s.eventLogs.Reopen())
}
