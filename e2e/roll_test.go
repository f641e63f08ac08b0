package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// rollSite runs the example of four replicas, with a client that keeps trying them.
type rollSite struct {
	*site
	engine    *run
	addresses []string

	// leastUp ends the client, and returns the fewest replicas that it found up.
	leastUp func() int
}

func newRollSite(t *testing.T) *rollSite {
	t.Helper()
	nginx := servers.Require(t, "nginx")
	s := &rollSite{site: newSite(t)}
	s.env = []string{"PATH=" + filepath.Dir(nginx) + ":" + os.Getenv("PATH")}
	s.greet("one")
	s.run()
	s.awaitState("roll/watch.0/list", api.Running)
	s.addresses = strings.Fields(s.read(s.taskPath("roll/watch.0/list", "local/ready.txt")))[1:]
	must.SliceLen(t, 4, s.addresses)

	ctx, cancel := context.WithCancel(t.Context())
	least := make(chan int, 1)
	go func() {
		fewest := len(s.addresses)
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			fewest = min(fewest, s.upAtOnce())
		}
		least <- fewest
	}()
	s.leastUp = func() int {
		cancel()
		return <-least
	}
	return s
}

func (s *rollSite) run()              { s.engine = s.start("run", examplePath(s.t, "roll.hcl")) }
func (s *rollSite) greet(text string) { s.do("var", "put", "roll/web", "greeting="+text) }

func rollAnswer(address string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	response, err := client.Get("http://" + address)
	if err != nil {
		return "down"
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// upAtOnce counts the replicas that answer. A slow client may find two down that never
// were so together, so the first must still be down after the second was.
func (s *rollSite) upAtOnce() int {
	down := func(addresses []string) []string {
		return slices.DeleteFunc(slices.Clone(addresses), func(a string) bool { return rollAnswer(a) != "down" })
	}
	found := down(s.addresses)
	if len(found) > 1 {
		found = append(down(found[:len(found)-1]), found[len(found)-1])
	}
	return len(s.addresses) - len(found)
}

// answers returns what the replicas say, in sorted order.
func (s *rollSite) answers() string {
	var answers []string
	for _, address := range s.addresses {
		answers = append(answers, rollAnswer(address))
	}
	slices.Sort(answers)
	return strings.Join(answers, " ")
}

func (s *rollSite) awaitAnswers(want string) {
	s.t.Helper()
	s.eventually("the replicas answer "+want, func() bool { return s.answers() == want })
}

// awaitHalt waits for status to show a halted roll, with three replicas in line.
func (s *rollSite) awaitHalt() {
	s.t.Helper()
	s.eventually("the roll is halted", func() bool {
		var halted, inLine int
		for _, r := range s.status() {
			if strings.Contains(r.Error, "the rolling restart of roll/web is halted at web.") {
				halted++
			} else if slices.Contains(r.WaitingFor, "a turn to restart in roll/web") {
				inLine++
			}
		}
		return halted == 1 && inLine == 3
	})
}

func (s *rollSite) mustHaveRestartedOnceEach() {
	s.t.Helper()
	for i := range s.addresses {
		r := s.await(fmt.Sprintf("roll/web.%d/nginx", i), "is healthy", func(r api.Resource) bool { return r.Healthy && len(r.Owed) == 0 })
		must.Eq(s.t, 1, r.Restarts)
	}
}

func TestRollTakesAChangeToFourReplicasOneAtATime(t *testing.T) {
	t.Parallel()
	s := newRollSite(t)
	s.greet("two")
	s.awaitAnswers("two two two two")
	s.mustHaveRestartedOnceEach()
	must.GreaterEq(t, 3, s.leastUp())
}

func TestRollGoesOnInTurnAfterTheEngineIsKilled(t *testing.T) {
	t.Parallel()
	s := newRollSite(t)
	s.greet("two")
	justStarted := func() bool { return s.engine.count("restarted web.") > 0 }
	oneIsDown := func() bool { return strings.Contains(s.answers(), "down") }
	for _, moment := range []func() bool{justStarted, oneIsDown, justStarted} {
		s.eventually("the moment to kill comes, or the roll is over", func() bool { return moment() || s.answers() == "two two two two" })
		s.engine.kill()
		s.run()
	}
	s.awaitAnswers("two two two two")
	s.mustHaveRestartedOnceEach()
	must.GreaterEq(t, 3, s.leastUp())
}

func TestRollHaltsAtAReplicaThatAValueBreaksUntilItIsMended(t *testing.T) {
	t.Parallel()
	s := newRollSite(t)
	s.greet(`not"valid`)
	s.awaitHalt()
	s.engine.expect("the rolling restart of roll/web is halted", 1)
	must.Eq(t, "down one one one", s.answers())

	s.engine.kill()
	s.run()
	s.awaitHalt()
	s.engine.expect("starts again in", 1)
	must.Eq(t, "down one one one", s.answers())

	s.greet("two")
	s.awaitAnswers("two two two two")
	must.GreaterEq(t, 3, s.leastUp())
}

func TestRollHaltsAtInstancesThatRunButNeverPassTheirCheck(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// A process passes if it started on a good value, and takes that back as it stops.
	const script = "grep -q good local/value && : > local/ok\n"
	task := strings.Replace(script+witnessScript, "note TERM", "rm -f local/ok", 1)
	const update = "count = 3\nupdate {\nmax_parallel = 2\nmin_healthy_time = \"10ms\"\nhealthy_deadline = \"500ms\"\n}\n"
	s.write("job.hcl", oneGroup("", update+shellTask("t", task, valueOfText("restart", valueOfVariable)+checkedByFile("", ""))))
	tasks := []string{"j/g.0/t", "j/g.1/t", "j/g.2/t"}
	s.do("var", "put", "app/config", "v=good")
	r := s.start("run", "job.hcl")
	for _, task := range tasks {
		s.awaitNote(task, "start", "good")
	}

	s.do("var", "put", "app/config", "v=bad")
	r.expect("it was not healthy within 500ms", 2)
	started := func(value string) int {
		return len(slices.DeleteFunc(slices.Clone(tasks), func(task string) bool { return !slices.Contains(s.noteValues(task, "start"), value) }))
	}
	s.eventually("two have started", func() bool { return started("bad") == 2 })

	s.do("var", "put", "app/config", "v=good again")
	s.eventually("all have the mended value", func() bool { return started("good again") == 3 })
	must.Eq(t, 2, started("bad"))
}

func TestRollThatIsHaltedStillDeliversRenewalsBySignal(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const certificate = "certificate \"c\" {\ndns_names = [\"a.test\"]\nttl = \"4s\"\nchange_mode = \"signal\"\n}\n"
	s.write("job.hcl", oneGroup("", "count = 2\n"+witness("t", valueOfText("restart", valueOfVariable)+certificate+checkedByFile("", ""))))
	s.do("var", "put", "app/config", "v=old")
	r := s.start("run", "job.hcl")
	s.awaitNote("j/g.0/t", "start", "old")
	s.awaitNote("j/g.1/t", "start", "old")

	s.do("var", "put", "app/config", "v=new")
	r.expect("restarted g.", 1)
	inLine := "g.0/t"
	if r.count("restarted g.0/t") > 0 {
		inLine = "g.1/t"
	}
	signalled := "signalled " + inLine + " with SIGHUP: certificate.c renewed"
	r.expect(signalled, r.count(signalled)+2)
	must.Eq(t, []string{"old"}, s.noteValues("j/"+inLine, "start"))
	must.SliceContains(t, s.status()["j/"+inLine].Owed, "restart")
}
