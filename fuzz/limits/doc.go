// Package limits holds the tests of Hearth's stated limits. By default they check that cost grows in step with size.
// With HEARTH_LIMITS=1, on Linux, they also take the binary past each limit under a 1 GiB memory cap.
package limits
