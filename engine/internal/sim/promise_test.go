package sim

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// promise is something that the oracle holds the engine to.
type promise string

func (p promise) Error() string { return string(p) }

const (
	noLostChange     promise = "no lost change"
	noNeedlessAction promise = "no needless action"
	inputsFirst      promise = "no task without its inputs"
	oneCopy          promise = "never two copies"
	wholeFiles       promise = "whole files only"
	trustFirst       promise = "trust before use"
	staysLocal       promise = "failure stays local and visible"
	converges        promise = "the engine converges"

	stopsInOrder   promise = "tasks stop in order"
	keptUntilGone  promise = "a leaving task keeps its inputs"
	nothingStays   promise = "nothing stays behind"
	pausesHarmless promise = "a pause harms no task"

	heldLeasesLive  promise = "no held lease ends"
	unusedLeasesEnd promise = "unused leases are revoked"
	vaultSpared     promise = "no needless login or lease"

	caSpared promise = "no needless order"
)

var promises = []promise{
	noLostChange, noNeedlessAction, inputsFirst, oneCopy, wholeFiles, trustFirst, staysLocal, converges,
	stopsInOrder, keptUntilGone, nothingStays, pausesHarmless,
	heldLeasesLive, unusedLeasesEnd, vaultSpared, caSpared,
}

// excuse is a reason to let a failed check pass. docs/reliability.md lists each by
// its name, and says when it ends.
type excuse struct {
	promise promise
	name    string
}

var excuses []*excuse

func newExcuse(p promise, name string) *excuse {
	excuses = append(excuses, &excuse{p, name})
	return excuses[len(excuses)-1]
}

var (
	lagged       = newExcuse(trustFirst, "rotation deadline")
	keyExpired   = newExcuse(trustFirst, "signer expired")
	keyFromLater = newExcuse(trustFirst, "signer not yet valid")
	revived      = newExcuse(trustFirst, "credential revived")
	slowWrite    = newExcuse(trustFirst, "slow write")
	blockLeft    = newExcuse(trustFirst, "block removed")
	taskStopped  = newExcuse(trustFirst, "task stopped")

	repeated          = newExcuse(noNeedlessAction, "delivery in doubt")
	decidedBeforeEdit = newExcuse(noNeedlessAction, "restart decided earlier")
	lateStart         = newExcuse(noNeedlessAction, "late start")
	askedFor          = newExcuse(noNeedlessAction, "rotated by hand")
	edited            = newExcuse(noNeedlessAction, "block edited")
	reloadCutShort    = newExcuse(noNeedlessAction, "reload cut short")
	clockSetBack      = newExcuse(noNeedlessAction, "clock set back")

	repairHeld   = newExcuse(inputsFirst, "slow repair")
	startRevoked = newExcuse(inputsFirst, "revoked in Vault")
	startBehind  = newExcuse(inputsFirst, "clock behind Vault's")
	reportLost   = newExcuse(staysLocal, "warning lost")

	heldRevoked       = newExcuse(heldLeasesLive, "revoked in Vault")
	heldBehind        = newExcuse(heldLeasesLive, "clock behind Vault's")
	neverToBeReplaced = newExcuse(heldLeasesLive, "template removed")
	orphaned          = newExcuse(unusedLeasesEnd, "reply lost")
	remembered        = newExcuse(unusedLeasesEnd, "read before an edit")
	neverHeard        = newExcuse(vaultSpared, "reply lost")
	letGo             = newExcuse(vaultSpared, "given up")
	loginAskedFor     = newExcuse(vaultSpared, "rotated by hand")

	attemptAskedFor = newExcuse(caSpared, "asked for by hand")
	waitForgotten   = newExcuse(caSpared, "clock set far back")
)

// grant is an excuse that was given at a tick. It ends when the engine next recovers.
type grant struct {
	*excuse
	at int
}

// open reports whether an excuse that was given at a tick still stands.
func (w *world) open(tick int) bool { return tick > w.recovered }

// endExcuses is for when the engine has settled, or has had the time to.
func (w *world) endExcuses() { w.recovered = w.tick() }

// permits are grants of which each is good for one issuance.
type permits []grant

func (w *world) permit(p *permits, e *excuse) { *p = append(*p, grant{e, w.tick()}) }

// spend uses up the oldest permit that still stands, and reports whether there was one.
func (w *world) spend(p *permits) bool {
	if *p = slices.DeleteFunc(*p, func(g grant) bool { return !w.open(g.at) }); len(*p) == 0 {
		return false
	}
	w.excuse((*p)[0].excuse)
	*p = (*p)[1:]
	return true
}

// tally counts the oracle's checks, and those of them that passed only by an excuse.
type tally struct {
	checks  map[promise]int
	excused map[*excuse]int

	// histories counts those in which an excuse was used, in a sum of tallies.
	histories map[*excuse]int
}

func newTally() tally { return tally{map[promise]int{}, map[*excuse]int{}, map[*excuse]int{}} }

func (w *world) checked(p promise) { w.checks[p]++ }

func (w *world) excuse(e *excuse) {
	if w.excused[e]++; w.excused[e] == 1 {
		w.logf("first excused: %s", e.name)
	}
}

func (t tally) add(history tally) {
	for p, n := range history.checks {
		t.checks[p] += n
	}
	for e, n := range history.excused {
		t.excused[e] += n
		t.histories[e]++
	}
}

func (t tally) excusedOf(p promise) (sum int) {
	for e, n := range t.excused {
		if e.promise == p {
			sum += n
		}
	}
	return sum
}

func (t tally) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "promise and excuse\tchecks\texcused\tshare\tin histories")
	for _, p := range promises {
		share := func(n int) float64 { return 100 * float64(n) / float64(max(t.checks[p], 1)) }
		fmt.Fprintf(table, "%s\t%d\t%d\t%.3f%%\t\n", p, t.checks[p], t.excusedOf(p), share(t.excusedOf(p)))
		for _, e := range excuses {
			if e.promise == p {
				fmt.Fprintf(table, "  %s\t\t%d\t%.3f%%\t%d\n", e.name, t.excused[e], share(t.excused[e]), t.histories[e])
			}
		}
	}
	_ = table.Flush() // into memory
	return text.String()
}
