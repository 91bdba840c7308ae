package testrig

import "syscall"

// DieWithParent makes a child process end even if the test binary crashes.
func DieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
