// Package tree evaluates the xDS matcher API, which maps some data to at most one action.
//
// A [Matcher] is generic in both. Its user says how to read the data with [Inputs], and how to build an action. An input that
// the user does not supply is a lack, so a matcher never goes by data that is missing for that reason.
//
// A matcher offers candidates in order: a list those whose predicates hold, and a map or trie those whose keys fit, from the
// most specific to the least. A candidate that is an action ends the search. One that is a nested matcher ends it only if
// that finds an action. After the last candidate comes on_no_match. An input that has no value fits no key and no predicate.
//
// The package links no CEL: see [Inputs.Expression].
package tree
