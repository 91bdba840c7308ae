// Package order sorts where speed matters less than the size of the program.
//
// [slices.SortFunc] is compiled anew for each type of element but pointers, which adds some tens of kilobytes each time.
// These functions take the same arguments, and share the one implementation in package sort.
package order

import "sort"

// Sort is [slices.SortFunc].
func Sort[T any](list []T, compare func(a, b T) int) {
	sort.Slice(list, func(i, j int) bool { return compare(list[i], list[j]) < 0 })
}

// Stable is [slices.SortStableFunc].
func Stable[T any](list []T, compare func(a, b T) int) {
	sort.SliceStable(list, func(i, j int) bool { return compare(list[i], list[j]) < 0 })
}
