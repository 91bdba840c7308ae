// Package warm is the one mechanism by which configuration is watched, warmed and swapped.
//
// # Model
//
// A [Set] follows a wildcard subscription (CDS, LDS). For each name it holds a [Pair]: the active version, which serves; the
// warming version, which will; and the latest version if that was rejected. A [Driver] builds and runs the versions.
//
// A [Feed] follows named resources (EDS, RDS, SDS). It subscribes to a name while something uses it, and holds the last good
// value for all its users.
//
// A [Candidate] joins the two. It is one version's entry in the state machine of package initmgr, with all that the version
// waits for: resources of feeds, and tasks of the driver's own. Its uses of feeds go on delivering once it is active. A
// follower ([Env.Follow]) is a candidate that waits for nothing and has no say in what is NACKed.
//
// Three things build on those. The names of a feed can be collections ([NewCollections]), as in LEDS, VHDS and SRDS. A value that
// a feed delivers can wait for others in its turn ([Sequel]), to any depth and under the rules for versions: the value before
// serves until it is warm. And requests can ask for names ([Demands]). The last two have entries that hold up no phase.
//
// Give each of these a pointer as its type argument. Go compiles one copy of generic code for all pointers, and one more for
// each other type, which here adds a few hundred kilobytes to a program. An exported method also has a wrapper for each
// pointer, and go:noinline keeps its body out of those.
//
// # The way of an update
//
//  1. On the watch's goroutine, each resource is compared with what is held and, if it differs, built. That runs in parallel.
//  2. One event on the loop applies the whole update: removals, admissions and rejections. Nothing is activated yet.
//  3. The stages of that batch run, in the order that package loop states. Settle begins waits, activates what is warm and
//     ends phases. Review reports what is closed. Subscribe sends each source one request.
//  4. A later event collects the answer, since activation can fail too.
//
// # Verdicts
//
// A resource's report decides what becomes of it.
//
//	no fault                      ACK   it takes effect
//	lacks, each of them contained NACK  it takes effect, with those parts closed
//	anything else                 NACK  the last good version stays; what the rejected one names is followed
//
// To pass one of Hearth's own limits is a lack. A resource for which there is no room is not held: a closed one stands in for it
// ([Closer], [FeedOptions.Closed]), and it is offered again. A valid version that cannot take effect is [Withheld]. A response
// that is too large to read may have changed anything, so all that its source has sent of that type is closed until the next.
//
// A control plane may withhold a whole type until the client asks for every name in it. That is why a rejected version's
// names are followed.
//
// # Invariants
//
//   - All state belongs to the loop. Methods are to be called on it unless they say otherwise.
//   - A name has at most one entry in the state machine, and a replacement takes it over in one step.
//   - Each value from [Driver.Build] is released exactly once.
//   - A version that gave up a wait never displaces a serving one. It is marked overdue, and a [Reviewer] may then close
//     parts of the serving one.
//   - A name that changes users within a batch is not unsubscribed in between.
//   - Between batches, [Progress.Notices] lists every part that is closed.
package warm
