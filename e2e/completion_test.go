package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// newCompletionSite has the task j/g.0/w running, a shell's completion script in
// "script", and the file "kept", which no completion may touch.
func newCompletionSite(t *testing.T, shell string) *site {
	t.Helper()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("w", "identity {}")))
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/w", api.Running)
	s.write("script", s.do("completion", shell))
	s.write("kept", "text")
	return s
}

// expectOffers checks what a shell prints for each line that is typed.
func (s *site) expectOffers(shell func(typed string) *exec.Cmd, offers map[string]string) {
	s.t.Helper()
	own := s.command()
	for typed, want := range offers {
		cmd := shell(typed)
		cmd.Dir, cmd.Env = own.Dir, own.Env
		got, err := cmd.CombinedOutput()
		must.NoError(s.t, err, must.Sprint(string(got)))
		must.Eq(s.t, want, string(got), must.Sprint(typed))
	}
	must.Eq(s.t, "text", s.read("kept"))
}

func TestCompletionOffersCommandsFlagsAndRunningTasks(t *testing.T) {
	t.Parallel()
	s := newCompletionSite(t, "bash")
	const complete = "--generate-shell-completion"
	must.StrContains(t, s.do("completion", "bash"), "complete ")
	must.StrContains(t, s.do(complete), "events:")
	must.StrContains(t, s.do("run", "--wa", complete), "--watch")
	must.StrContains(t, s.do("stop", "--", complete), "--data-dir")
	must.Eq(t, "j/g.0/w\n", s.do("restart", complete))
	must.Eq(t, "issuer.ES256\nj/g.0/w/identity.default\n", s.do("rotate", complete))
	must.Eq(t, "j/g.0/w\n", s.do("stop", complete))
	must.Eq(t, "", s.do("start", complete))
	must.Len(t, 0, s.journal("j/g.0/w", "TERM"))

	s.expectOffers(func(typed string) *exec.Cmd {
		return exec.Command("bash", "--norc", "-c",
			`. ./script; COMP_LINE=$1 COMP_POINT=${#1}; _reconcile; for offer in "${COMPREPLY[@]}"; do echo "$offer"; done`,
			"bash", binary+" "+typed)
	}, map[string]string{
		"sto":                "stop\nstore\n",
		"status --ch":        "--check\n",
		"logs --stderr ":     "j/g.0/w\n",
		"rotate j/g.0/w/i":   "j/g.0/w/identity.default\n",
		"signal j/g.0/w ":    "",
		"status > kept ":     "",
		"status $(rm kept) ": "",
	})
}

func TestFishCompletesFileNamesWhereNothingElseIsOffered(t *testing.T) {
	t.Parallel()
	fish := servers.Require(t, "fish")
	newCompletionSite(t, "fish").expectOffers(func(typed string) *exec.Cmd {
		// The status of split tells only whether a line had a tab.
		return exec.Command(fish, "--no-config", "-c",
			`set -p PATH $argv[1]; source script; complete -C $argv[2] | string split -f 1 \t; true`,
			filepath.Dir(binary), "reconcile "+typed)
	}, map[string]string{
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
	})
}
