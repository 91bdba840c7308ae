//go:build !linux

package source

// writers would know which files are being written. Only Linux tells.
type writers struct{}

func (*writers) writing(string) bool { return false }

func (*writers) close() {}
