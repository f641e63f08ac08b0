package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

var launchKills = flag.Int("launch-kills", 5, "how many times the engine is killed under a job that fires each second")

const (
	eachSecond = `cron = "* * * * * * *"`
	noRetries  = "restart { attempts = 0 }\nreschedule { attempts = 0 }\n"
)

// launchedJob returns the batch job "j", whose task "t" runs a script. $SITE is the site's folder.
func (s *site) launchedJob(launching, script, taskBlocks string) string {
	return oneGroup("type = \"batch\"\n"+launching, noRetries+shellTask("t", "SITE="+s.dir+"; "+script, taskBlocks))
}

// untilReleased notes a launch in the file "runs", and waits for the file "release".
const untilReleased = `echo $NOMAD_JOB_ID >> $SITE/runs; until [ -e $SITE/release ]; do sleep 0.05; done`

func (s *site) awaitLaunches(n int, result api.Result) (r api.Resource) {
	s.t.Helper()
	return s.await("j/launches", fmt.Sprintf("has %d launches with the result %q", n, result), func(r api.Resource) bool {
		return len(slices.DeleteFunc(slices.Clone(r.Launches), func(l api.Launch) bool { return l.Result != result })) >= n
	})
}

func (s *site) awaitRuns(n int) {
	s.t.Helper()
	s.eventually(fmt.Sprint(n, " launches have begun"), func() bool { return strings.Count(s.read("runs"), "\n") >= n })
}

func (s *site) refuses(want string, args ...string) {
	s.t.Helper()
	output, code := s.try(args...)
	must.StrContains(s.t, output, want)
	must.Eq(s.t, 1, code)
}

func ticksIn(pattern, text string) (ticks []int) {
	for _, m := range regexp.MustCompile(pattern+`periodic-(\d+)`).FindAllStringSubmatch(text, -1) {
		tick, _ := strconv.Atoi(m[1])
		ticks = append(ticks, tick)
	}
	return ticks
}

func TestEachTickLaunchesOnceThroughKills(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for ticks")
	}
	t.Parallel()
	s, random := newSite(t), rand.New(rand.NewPCG(3, 4))
	s.write("job.hcl", s.launchedJob("periodic { "+eachSecond+" }", "echo $NOMAD_JOB_ID >> $SITE/runs", ""))
	var told []int
	for i := range *launchKills + 1 {
		r := s.start("run", "job.hcl")
		switch {
		case i%5 == 0 || i == *launchKills:
			r.expect("launched ", 3)
		case i%5 != 1: // the others die while they start
			s.awaitLaunches(0, "")
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) // to die within a launch
		}
		time.Sleep(time.Duration(random.ExpFloat64() * float64(20*time.Millisecond)))
		if i == *launchKills {
			s.await("j/launches", "has no launch left of an earlier engine", func(j api.Resource) bool {
				return !slices.ContainsFunc(j.Launches, func(l api.Launch) bool { return l.Result == "" })
			})
		}
		r.kill()
		ticks := ticksIn("launched j@", r.output())
		for k := 1; k < len(ticks); k++ {
			must.Eq(t, ticks[k-1]+1, ticks[k], must.Sprint("an engine left out a tick:\n", r.output()))
		}
		must.StrNotContains(t, r.output(), "failed")
		told = append(told, ticks...)
	}

	ran := slices.Sorted(slices.Values(ticksIn("j/", s.read("runs"))))
	must.Eq(t, slices.Compact(slices.Clone(ran)), ran, must.Sprint("a tick ran twice"))
	must.SliceContainsSubset(t, ran, told[:len(told)-1], must.Sprint("a launch was lost")) // the last may have just begun
	t.Logf("%d kills, %d launches in %d s", *launchKills, len(ran), ran[len(ran)-1]-ran[0]+1)
}

func TestRestoredLaunchHoldsBackTheNextUnderProhibitOverlap(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for ticks")
	}
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", s.launchedJob("periodic {\n"+eachSecond+"\nprohibit_overlap = true\n}", untilReleased, ""))
	r := s.start("run", "job.hcl")
	s.awaitRuns(1)
	r.kill()
	r = s.start("run", "job.hcl")
	r.expect("skipping the launches of j", 1)
	next := s.status()["j/launches"].NextAt
	s.await("j/launches", "has skipped another tick", func(j api.Resource) bool { return j.NextAt.After(next) })
	s.refuses("prohibit_overlap", "dispatch", "j")
	must.Len(t, 1, ticksIn("j/", s.read("runs")))

	s.write("release", "")
	s.awaitLaunches(2, api.Completed)
	s.do("stop", "j")
	s.awaitState("j/launches", api.Stopped)
	s.refuses("stopped by hand", "dispatch", "j")
	launched := r.count("launched ")
	s.do("start", "j")
	r.expect("launched ", launched+1)
	must.Eq(t, 0, r.interrupt())
}

func TestDispatchGivesEachLaunchItsOwnInputsAndTellsItsResult(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", s.launchedJob(`parameterized { meta_required = ["code"] }`,
		`local/in || exit 1; cksum < secrets/tls/tls.key >> $SITE/keys; exit $NOMAD_META_code`,
		"dispatch_payload { file = \"in\" }\ncertificate \"tls\" { dns_names = [\"a.test\"] }"))
	s.write("script", "#!/bin/sh\necho all is well\n")
	r := s.start("run", "job.hcl")
	s.awaitLaunches(0, "")

	s.refuses("needs the meta code", "dispatch", "j")
	s.refuses(`no periodic or parameterized job "k"`, "dispatch", "k")
	s.refuses(`takes no meta "x", only code`, "dispatch", "j", "--meta", "code=0,x=1", "--meta", "x=1")
	s.do("dispatch", "--wait", "j", "--meta", "code=0", "script")
	output, code := s.try("dispatch", "--wait", "j", "--meta", "code=7") // its payload is an empty file
	must.Eq(t, 7, code, must.Sprint(output))

	launches := s.status()["j/launches"].Launches
	must.Len(t, 2, launches)
	must.Eq(t, api.Completed, launches[0].Result)
	must.Eq(t, 7, launches[1].ExitStatus)
	must.Len(t, 2, slices.Compact(slices.Collect(strings.Lines(s.read("keys")))))
	s.eventually("only the job is left in the status", func() bool { _, found := s.status()[launches[0].Name+"/g.0/t"]; return !found })
	must.StrContains(t, s.do("logs", launches[0].Name), "all is well")
	must.FileNotExists(t, s.taskPath(launches[0].Name+"/g.0/t", "secrets/tls/tls.key"))
	must.Eq(t, 0, r.interrupt())
}

func TestOldLaunchesAreClearedAway(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes many launches")
	}
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", s.launchedJob(`parameterized { meta_optional = ["fail"] }`, `echo out > secrets/own; mkdir -m 500 local/closed; [ -z "$NOMAD_META_fail" ]`, ""))
	must.NoError(t, os.Mkdir(s.path("memory"), 0o755))
	s.start("run", "--secrets-dir", "memory", "job.hcl")
	s.awaitLaunches(0, "")
	s.refuses("j@dispatch-", "dispatch", "--wait", "j", "--meta", "fail=1")
	for range 12 {
		s.do("dispatch", "--wait", "j")
	}
	var want []string
	for _, l := range s.status()["j/launches"].Launches {
		want = append(want, l.Name)
	}
	must.Len(t, 11, want)
	slices.Sort(want)
	for _, tree := range []string{"alloc", "logs"} {
		s.eventually(tree+" has the last ten launches, and the one that failed", func() bool {
			found, _ := os.ReadDir(s.path(filepath.Join(".reconcile", tree)))
			return slices.EqualFunc(found, want, func(e os.DirEntry, name string) bool { return e.Name() == name })
		})
	}
	s.eventually("no launch has secrets left", func() bool {
		roots, _ := filepath.Glob(s.path("memory/*"))
		left, _ := filepath.Glob(s.path("memory/*/*"))
		return len(roots) == 1 && len(left) == 0
	})
	must.Eq(t, "nothing to remove\n", s.do("gc"))
}

func TestLaunchKeepsItsJobThroughAnEditAndACrash(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(word string) string {
		return s.launchedJob("parameterized {}", untilReleased+"; echo "+word+" >> $SITE/words", "")
	}
	s.write("job.hcl", job("old"))
	r := s.start("run", "job.hcl")
	s.awaitLaunches(0, "")
	s.do("dispatch", "j")
	s.awaitRuns(1)
	s.write("job.hcl", job("new"))
	s.do("reload", "--wait")
	r.kill()
	r = s.start("run", "job.hcl")
	r.expect("restored j@", 1)
	s.write("release", "")
	s.awaitLaunches(1, api.Completed)
	s.do("dispatch", "--wait", "j")
	must.Eq(t, "old\nnew\n", s.read("words"))

	must.NoError(t, os.Remove(s.path("release")))
	s.do("dispatch", "j")
	s.awaitRuns(3)
	must.Eq(t, 0, r.interrupt())
	s.start("run", "job.hcl")
	must.Len(t, 3, s.awaitLaunches(1, api.Down).Launches)
	must.Eq(t, 3, strings.Count(s.read("runs"), "\n"))
}

func TestLaunchWaitsForATaskOfAnotherJob(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", s.launchedJob("parameterized {}", "test -e $SITE/up", `depends_on = ["db/db/db"]`)+
		"job \"db\" {\n"+witness("db", s.valueFrom("up", ""))+"}\n")
	r := s.start("run", "job.hcl")
	s.awaitLaunches(0, "")
	waiting := s.start("dispatch", "--wait", "j")
	s.await(s.awaitLaunches(1, "").Launches[0].Name+"/g.0/t", "waits for the database", func(r api.Resource) bool {
		return strings.Contains(strings.Join(r.WaitingFor, " "), "db/db")
	})
	s.write("up", "yes")
	must.Eq(t, 0, waiting.wait())
	must.Eq(t, 0, r.interrupt())
}

func TestVaultLeaseOfALaunchIsItsOwnAndIsRevokedAtItsEnd(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, vaultFields{"bound_claims": vaultFields{"nomad_job_id": "j"}})
	v.database("1h", "24h")
	v.write("job.hcl", v.launchedJob("parameterized {}", untilReleased, vaultBlock+vaultUser("noop")))
	v.run()
	v.awaitLaunches(0, "")
	v.do("dispatch", "j")
	v.do("dispatch", "j")
	v.awaitRuns(2)
	must.Len(t, 2, v.leases())
	v.write("release", "")
	v.awaitLaunches(2, api.Completed)
	v.eventually("the leases are revoked", func() bool { return len(v.leases()) == 0 })
}

func TestLaunchesShareWhatAnOutsideSignerIssued(t *testing.T) {
	t.Parallel()
	v := newPKISite(t, nil)
	v.newRoot("pki", "one", "8760h")
	v.useEngineToken()
	v.write("job.hcl", v.launchedJob("parameterized {}\n"+corpSigner, "test -s secrets/c/tls.crt", corpCertificate()))
	v.start("run", "job.hcl")
	v.awaitLaunches(0, "")
	for range 3 {
		v.do("dispatch", "--wait", "j")
		v.eventually("its certificate is gone", func() bool { return len(v.status()) == 2 })
	}
	must.Eq(t, 1, v.proxy.count(vaultSign))
}

func TestDeniedLaunchFailsAloneAndTheNextOneRuns(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, vaultFields{"bound_claims": vaultFields{"nomad_job_id": "another"}})
	v.write("job.hcl", v.launchedJob("parameterized {}", "true", vaultBlock))
	r := v.run()
	v.awaitLaunches(0, "")
	v.refuses("g.0/t: vault: ", "dispatch", "--wait", "j")
	v.setRole(vaultFields{"bound_claims": vaultFields{"nomad_job_id": "j"}})
	v.do("dispatch", "--wait", "j")
	must.Eq(t, 0, r.interrupt())
}

func TestLaunchesThatInstallAFileDoNotOverlap(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	install := fmt.Sprintf("template {\ndata = \"x\"\ndestination = \"local/x\"\ninstall { path = %q }\n}", s.path("etc/x"))
	s.write("etc/other", "")
	s.write("job.hcl", s.launchedJob("parameterized {}", untilReleased, install))
	s.start("run", "--allow-write", "etc", "job.hcl")
	s.awaitLaunches(0, "")
	s.do("dispatch", "j")
	s.refuses("installs a file on the host", "dispatch", "j")
}

func TestPlanListsTheComingLaunches(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", s.launchedJob(`periodic { cron = "@daily" }`, "true", ""))
	plan := s.do("plan", "--until", "3d", "job.hcl")
	must.RegexMatch(t, regexp.MustCompile(`create +j/launches`), plan)
	must.Eq(t, 3, strings.Count(plan, "launch j\n"))
	s.refuses("--once takes no periodic", "run", "--once", "job.hcl")
}

func TestCommandsReachLaunchesThatComeAndGo(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", s.launchedJob(`parameterized { meta_required = ["word"] }`, "echo said $NOMAD_META_word; "+untilReleased, ""))
	s.start("run", "job.hcl").expect("j is launched by `reconcile dispatch`", 1)
	s.refuses("job j has no launch running", "restart", "j")
	must.Eq(t, "", s.do("logs", "j"))
	logs := s.start("logs", "-f", "j")

	s.do("dispatch", "j", "--meta", "word=one")
	logs.expect("said one", 1)
	first := s.awaitLaunches(1, "").Launches[0].Name
	must.Eq(t, "stopped "+first+"/g.0/t\n", s.do("stop", first))
	s.awaitLaunches(1, api.Down)

	s.do("dispatch", "j", "--meta", "word=two")
	logs.expect("said two", 1)
	restart := s.start("restart", "--wait", "j")
	logs.expect("said two", 2)
	s.write("release", "")
	must.Eq(t, 0, restart.wait(), must.Sprint(restart.output()))
	must.Eq(t, 1, logs.count("said one"))
}

func TestWebViewShowsLaunchesAndTheirOutput(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", s.launchedJob(`periodic { cron = "0 0 1 1 * 2099" }`, "echo at work; test -e $SITE/mended", ""))
	s.start("run", "job.hcl")
	s.awaitLaunches(0, "")
	p := s.openUI()
	p.await("main", "(?s)All is well.*Periodic and parameterized jobs.*Next launch in")
	s.refuses("exited with status 1", "dispatch", "--wait", "j")
	p.await(".card", "(?s)failed.*j/launches.*its last launch failed: g.0/t")
	s.write("mended", "")
	p.runCommands("logs", "dispatch")
	p.await("h1", "All is well")
	p.visit(resourcePath("j/launches"))
	p.await("main", `(?s)Launches.*j@dispatch-.*completed.*j@dispatch-.*failed.*Logs.*at work.*at work`)
}
