// Package repocheck has only tests, of the repository as a whole: the direction of imports, the record of the public
// API, the links in the docs, and the README's example.
package repocheck
