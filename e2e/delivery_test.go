package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestEachChangeModeDoesWhatItSays(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	modes := map[string]string{
		"absent":  ``,
		"empty":   `change_mode = ""`,
		"braces":  `change_mode {}`,
		"noop":    `change_mode = "noop"`,
		"signal":  "change_mode {\nmode = \"signal\"\nsignal = \"hup\"\n}",
		"restart": `change_mode = "restart"`,
		"script":  "change_mode = \"script\"\nchange_script {\ncommand = \"/bin/sh\"\nargs = [\"-c\", \"echo script 0 $(cat local/value) >> local/journal\"]\n}",
	}
	var tasks string
	for name, mode := range modes {
		tasks += witness(name, s.valueFrom("input", mode))
	}
	s.write("input", "one")
	s.write("job.hcl", oneGroup("", tasks))
	s.start("run", "job.hcl")
	for name := range modes {
		s.awaitNote("j/g.0/"+name, "start", "one")
	}

	s.write("input", "two")
	want := map[string][]string{"signal": {"HUP"}, "restart": {"TERM", "start"}, "script": {"script"}}
	for name := range modes {
		task := "j/g.0/" + name
		s.eventually(task+" has the new file", func() bool { return s.read(s.taskPath(task, "local/value")) == "two" })
		if notes := want[name]; notes != nil {
			s.awaitNote(task, notes[len(notes)-1], "two")
		}
		s.quiesce(task)
		var got []string
		for _, n := range s.journal(task, "") {
			got = append(got, n.what)
		}
		must.Eq(t, append(append([]string{"start"}, want[name]...), "USR1"), got, must.Sprint(name))
	}
}

func TestInputsThatRenewTogetherCostOneAction(t *testing.T) {
	t.Parallel()
	for mode, action := range map[string]string{"signal": "signalled g/t", "restart": "restarted g/t"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			var blocks string
			for _, name := range []string{"a", "b"} {
				blocks += fmt.Sprintf("identity %q {\nttl = \"6s\"\nfile = true\nchange_mode = %q\n}\n", name, mode)
			}
			blocks += fmt.Sprintf("template {\ndestination = \"secrets/built\"\ndata = \"{{ identity \\\"a\\\" }}\"\nchange_mode = %q\n}", mode)
			s.write("job.hcl", oneGroup("", witness("t", blocks)))
			r := s.start("run", "job.hcl")
			r.expect(action, 3)

			var actions []string
			for line := range strings.Lines(r.output()) {
				if strings.Contains(line, action) {
					actions = append(actions, line)
				}
			}
			for _, line := range actions {
				must.StrContains(t, line, "identity.a renewed, identity.b renewed, template.secrets/built rendered")
			}
			must.LessEq(t, r.count("renewed g/t/identity.a"), len(actions))
		})
	}
}

func TestWatchedFileIsFollowedThroughEveryKindOfChange(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("v1/input", "first")
	must.NoError(t, os.Symlink("v1", s.path("current")))
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("current/input", `change_mode = "signal"`))))
	s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "first")

	must.NoError(t, os.WriteFile(s.path("v1/input"), []byte("in place"), 0o644))
	must.Eq(t, 1, s.awaitNote(theTask, "HUP", "in place"))
	s.write("v1/input", "renamed")
	must.Eq(t, 2, s.awaitNote(theTask, "HUP", "renamed"))
	s.write("v2/input", "swapped")
	must.NoError(t, os.Symlink("v2", s.path("next")))
	must.NoError(t, os.Rename(s.path("next"), s.path("current")))
	must.Eq(t, 3, s.awaitNote(theTask, "HUP", "swapped"))

	// A source that goes away leaves the last good output, and the same bytes again
	// are no change.
	must.NoError(t, os.Remove(s.path("v2/input")))
	s.awaitState(theTask+"/template.local/value", api.Stale)
	s.write("v2/input", "swapped")
	s.awaitState(theTask+"/template.local/value", api.Ready)
	s.quiesce(theTask)
	must.SliceLen(t, 3, s.journal(theTask, "HUP"))
}

func TestAlteredFilesArePutBackWithoutAnAction(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", `
certificate "c" {
  change_mode = "signal"
}
template {
  destination = "local/value"
  data        = "{{ sprig_uuidv4 }}"
  perms       = "640"
  change_mode = "signal"
}`)))
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	value, key := s.taskPath(theTask, "local/value"), s.taskPath(theTask, "secrets/c/tls.key")
	wantValue, wantKey := s.read(value), s.read(key)
	for name, damage := range map[string]func() error{
		"overwritten":    func() error { return os.WriteFile(value, []byte("junk"), 0o640) },
		"deleted":        func() error { return os.Remove(value) },
		"opened up":      func() error { return os.Chmod(key, 0o666) },
		"folder deleted": func() error { return os.Rename(s.taskPath(theTask, "secrets/c"), s.path("moved")) },
	} {
		must.NoError(t, damage())
		s.eventually("a file that was "+name+" is put back", func() bool {
			v, err1 := os.Stat(value)
			k, err2 := os.Stat(key)
			return err1 == nil && err2 == nil && v.Mode() == 0o640 && k.Mode() == 0o600 && s.read(value) == wantValue && s.read(key) == wantKey
		})
	}
	s.quiesce(theTask)
	must.SliceEmpty(t, s.journal(theTask, "HUP"))
}

func TestFailingScriptIsRetriedAndStopsNothingElse(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("input", "one")
	script := `change_mode {
  mode    = "script"
  command = "/bin/sh"
  args    = ["-c", "[ -e local/mended ] || exec sleep 600; echo script 0 $(cat local/value) >> local/journal"]
  timeout = "1s"
}`
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input", script)+"identity {\nttl = \"3s\"\n}")))
	r := s.start("run", "job.hcl")
	pid := s.awaitState(theTask, api.Running).PID

	s.write("input", "two")
	r.expect("change script /bin/sh took more than 1s", 1)
	r.expect("renewed g/t/identity.default", r.count("renewed g/t/identity.default")+1)
	must.Eq(t, []string{"script /bin/sh"}, s.status()[theTask].Owed)

	must.NoError(t, os.WriteFile(s.taskPath(theTask, "local/mended"), nil, 0o644))
	s.awaitNote(theTask, "script", "two")
	must.Eq(t, pid, s.status()[theTask].PID)
}

func TestDeathByOurSignalUsesNoAttempt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("input", "one")
	s.write("job.hcl", oneGroup("", shellTask("t", `echo "start $$ $(cat local/value)" >> local/journal; exec sleep 600`,
		s.valueFrom("input", `change_mode = "signal"`)+"restart {\nattempts = 0\nmode = \"fail\"\n}")))
	r := s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "one")
	s.write("input", "two")
	must.Eq(t, 2, s.awaitNote(theTask, "start", "two"))
	r.expect("it does not handle SIGHUP", 1)
}

func TestFailureAfterAHandledSignalIsAFailure(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", `trap 'exit 255' HUP; echo up; while :; do sleep 5 & wait $!; done`, "")))
	r := s.start("run", "job.hcl")
	r.expect("| up", 1)
	s.do("signal", "t", "HUP")
	must.Eq(t, 1, r.wait())
	must.StrContains(t, r.output(), "g/t failed: it exited with status 255")
}

func TestStopDoesNotWaitForAChangeScript(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("input", "one")
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input",
		"change_mode {\nmode = \"script\"\ncommand = \"sh\"\nargs = [\"-c\", \"echo script 0 x >> local/journal; sleep 600\"]\ntimeout = \"10m\"\n}"))))
	r := s.start("run", "job.hcl")
	s.awaitNote(theTask, "start", "one")
	s.write("input", "two")
	s.awaitNote(theTask, "script", "x")
	must.Eq(t, 0, r.interrupt())
	must.SliceEmpty(t, s.processes())
}
