package loop

// Stage is one step of the work that follows the events of a batch. The loop always runs the earliest stage that has work,
// so a stage sees the whole outcome of those before it, also of work that a later one has handed back to them.
type Stage uint8

// The stages, in their order.
const (
	// Publish shows changes of health to the data path, and ends waits for first health checks.
	Publish Stage = iota
	// Settle begins waits, activates the versions that are warm, and ends phases of start-up.
	Settle
	// Retire takes removed clusters out of service, now that what replaces them is in it.
	Retire
	// Review closes, and reports, the parts that must take no traffic.
	Review
	// Release closes the sockets that no listener has taken over.
	Release
	// Subscribe tells each source, in one request, which names have gained a first user or lost the last.
	Subscribe

	stageCount
)

// At runs f in a stage of the current batch. Within a stage, functions run in the order of these calls. Call it on the loop.
func (l *Loop) At(stage Stage, f func()) { l.stages[stage] = append(l.stages[stage], f) }

func (l *Loop) runStages() {
	for stage := Publish; stage < stageCount; {
		if len(l.stages[stage]) == 0 {
			l.stages[stage] = nil
			stage++
			continue
		}
		f := l.stages[stage][0]
		l.stages[stage] = l.stages[stage][1:]
		f()
		stage = Publish
	}
}
