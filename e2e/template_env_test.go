package e2e

import (
	"encoding/base64"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestEnvSeesANameThatAnEnvTemplateDoesNotSpell(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("app.env", "X=one\nY=1\n")
	const noop = "template {\ndestination = \"local/app\"\nenv = true\nchange_mode = \"noop\"\ndata = "
	s.write("job.hcl", oneGroup("", witness("t",
		templateBlock("local/value", `{{ env "X" }}{{ env "UNSET" }} {{ env "ABOVE" }}`, "")+
			templateBlock("local/above", `ABOVE={{ env "X" }}`, "env = true")+
			noop+`"{{ file \"`+s.path("app.env")+`\" }}"`+"\n}\n"+
			// Each pair would be a cycle: by a path that is written, and by one that is computed.
			templateBlock("local/a", `A=a{{ env "UNSET" }}`, "")+templateBlock("local/a.env", `{{ file "local/a" }}`, "env = true")+
			templateBlock("local/b", `B=b{{ env "UNSET" }}`, "")+templateBlock("local/b.env", `{{ file (print "local/" "b") }}`, "env = true"))))
	must.Eq(t, "one one", s.do("render", "job.hcl", "--template", "value"))
	r := s.start("run", "job.hcl")
	s.quiesce(theTask)
	must.Eq(t, []string{"one one"}, s.noteValues(theTask, "start"))
	environ := s.environOf(s.status()[theTask].PID)
	must.Eq(t, []string{"a", "b"}, []string{environ["A"], environ["B"]})
	s.do("status", "--check")

	s.write("app.env", "X=one\nY=2\n")
	s.eventually("it is rendered again", func() bool { return s.read(s.taskPath(theTask, "local/app")) == "X=one\nY=2\n" })
	s.quiesce(theTask)
	r.kill()
	s.start("run", "job.hcl")
	s.awaitState(theTask+"/template.local/value", api.Ready)
	s.quiesce(theTask)
	s.write("app.env", "X=two\n")
	s.awaitNote(theTask, "start", "two two")
	must.Eq(t, []string{"one one", "two two"}, s.noteValues(theTask, "start"))
}

func TestATemplateOfTheReleaseThatPrintsAnUnsetNameStaysFreshUntilItIsEdited(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(end string) string {
		text := `{{ env "meta.rack" }}{{ env "NOMAD_PORT_htp" }}{{ file "` + s.path("value") + `" }}` + end
		return oneGroup("", witness("t", templateBlock("local/value", text, "")))
	}
	s.write("value", "one")
	s.write("job.hcl", job(""))
	old := s.startRelease("run", "job.hcl")
	s.quiesce(theTask)
	old.kill()

	r := s.start("run", "job.hcl")
	s.awaitState(theTask+"/template.local/value", api.Ready)
	s.quiesce(theTask)
	s.write("value", "two")
	s.awaitNote(theTask, "start", "two")
	s.quiesce(theTask)
	r.kill()

	s.write("job.hcl", job("!"))
	s.start("run", "job.hcl")
	s.awaitStale(theTask+"/template.local/value", `No value for env "meta.rack"`)
	must.Eq(t, "two", s.read(s.taskPath(theTask, "local/value")))
	must.Eq(t, []string{"one", "two"}, s.noteValues(theTask, "start"))
}

func TestAPathThatIsMadeFromASensitiveEntryIsHidden(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", "variable \"s\" {\ndefault = \"k3y\"\nsensitive = true\n}\n"+oneGroup("", witness("t", "env { P = \"abc${var.s}\" }\nmeta { m = \"def${var.s}\" }\n"+
		templateBlock("local/value", `{{ file (env "P" | base64Encode) }}{{ file (env "NOMAD_META_m" | base64Encode) }}`, ""))))
	r := s.start("run", "job.hcl")
	r.expect("hidden-", 2)
	shown := s.do("status", "--json") + r.output()
	for _, value := range []string{"abck3y", "defk3y"} {
		must.StrNotContains(t, shown, base64.StdEncoding.EncodeToString([]byte(value)))
	}
}
