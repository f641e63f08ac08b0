package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine"
)

func TestCompletionOffersCommandsFlagsAndRunningTasks(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("w", "identity {}")))
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/w", engine.Running)
	const complete = "--generate-shell-completion"
	must.StrContains(t, s.do("completion", "bash"), "complete ")
	must.StrContains(t, s.do(complete), "events:")
	must.StrContains(t, s.do("run", "--wa", complete), "--watch")
	must.StrContains(t, s.do("stop", "--", complete), "--data-dir")
	must.Eq(t, "j/g.0/w\n", s.do("restart", complete))
	must.StrContains(t, s.do("rotate", complete), "j/g.0/w/identity.default\n")
	must.Len(t, 0, s.journal("j/g.0/w", "TERM"))

	s.write("script", s.do("completion", "bash"))
	s.write("kept", "text")
	for typed, offers := range map[string]string{
		"sto":                "stop\nstore\n",
		"status --ch":        "--check\n",
		"logs --stderr ":     "j/g.0/w\n",
		"rotate j/g.0/w/i":   "j/g.0/w/identity.default\n",
		"signal j/g.0/w ":    "",
		"status > kept ":     "",
		"status $(rm kept) ": "",
	} {
		own := s.command()
		bash := exec.Command("bash", "--norc", "-c",
			`. ./script; COMP_LINE=$1 COMP_POINT=${#1}; _reconcile; for offer in "${COMPREPLY[@]}"; do echo "$offer"; done`,
			"bash", own.Path+" "+typed)
		bash.Dir, bash.Env = own.Dir, own.Env
		got, err := bash.CombinedOutput()
		must.NoError(t, err, must.Sprint(string(got)))
		must.Eq(t, offers, string(got), must.Sprint(typed))
	}
	must.Eq(t, "text", s.read(s.path("kept")))
}

func TestFishCompletesFileNamesWhereNothingElseIsOffered(t *testing.T) {
	t.Parallel()
	fish := servers.Require(t, "fish")
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("w", "")))
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/w", engine.Running)
	s.write("script", s.do("completion", "fish"))
	s.write("kept", "text")
	for typed, offers := range map[string]string{
		"sto":                      "stop\nstore\n",
		"status --ch":              "--check\n",
		"logs --stderr ":           "j/g.0/w\n",
		"restart j":                "j/g.0/w\n",
		"status --key-file kep":    "kept\n",
		"run jo":                   "job.hcl\n",
		"validate --strict jo":     "job.hcl\n",
		"run --var-file kep":       "kept\n",
		"validate (rm kept) job.h": "job.hcl\n",
		"validate > kept job.h":    "job.hcl\n",
	} {
		own := s.command()
		cmd := exec.Command(fish, "--no-config", "-c",
			`set -p PATH $argv[1]; source script; complete -C $argv[2] | string split -f 1 \t`,
			filepath.Dir(own.Path), "reconcile "+typed)
		cmd.Dir, cmd.Env = own.Dir, own.Env
		got, _ := cmd.CombinedOutput() // the status tells only whether a line had a tab
		must.Eq(t, offers, string(got), must.Sprint(typed))
	}
	must.Eq(t, "text", s.read("kept"))
}
