package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// templateBlock returns a template block with more attributes. Its change_mode is restart.
func templateBlock(destination, text, attributes string) string {
	return fmt.Sprintf("template {\n  destination = %q\n  change_mode = \"restart\"\n  data = %q\n%s\n}\n", destination, text, attributes)
}

func (s *site) environOf(pid int) map[string]string {
	environ := map[string]string{}
	for entry := range strings.SplitSeq(s.read(fmt.Sprintf("/proc/%d/environ", pid)), "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		environ[name] = value
	}
	return environ
}

func TestArbitraryTextGoesFromAVariableToTheEnvironmentByteForByte(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	awkward := []string{"#", " ", "\t", "\n", "\r\n", `"`, "'", `\`, `\n`, "=", "\nINJECTED=1\n", "${HOME}", "{{", "%s", "\x1b", "\ufeff", "e\u0301", "😀", "a"}
	random, items := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for i := range 200 {
		var value strings.Builder
		for range random.IntN(6) {
			value.WriteString(awkward[random.IntN(len(awkward))])
			if random.IntN(3) == 0 {
				value.WriteRune(1 + random.Int32N(0x3000))
			}
		}
		items[fmt.Sprint("db/item.no-", i)] = value.String()
	}
	encoded, err := json.Marshal(items)
	must.NoError(t, err)
	s.write("items.json", string(encoded))
	s.do("var", "put", "p", "@items.json")
	s.write("job.hcl", oneGroup("", `task "t" {
  driver = "raw_exec"
  config {
    command = "/bin/sleep"
    args    = ["1000"]
  }
`+templateBlock("secrets/env", `{{ range $k, $v := nomadVar "p" }}
bare/{{ $k }}={{ $v }}
export double/{{ $k }}="{{ $v }}" # why
single/{{ $k }} = '{{ $v }}'
json/{{ $k }}={{ $v | toJSON }}
{{ printf "printf/%s=%s" $k $v }}
{{ end }}`, "env = true")+"}"))
	s.start("run", "job.hcl")
	environ := s.environOf(s.awaitState(theTask, api.Running).PID)
	must.MapNotContainsKey(t, environ, "INJECTED")
	for name, value := range items {
		for _, way := range []string{"bare", "double", "single", "json", "printf"} {
			must.MapContainsKey(t, environ, way+"/"+name)
			must.Eq(t, value, environ[way+"/"+name], must.Sprint(way))
		}
	}
}

func TestEnvInATemplateSeesEveryNameThatTheTaskHas(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("more.tpl", "SECOND={{ env \"FIRST\" }}2\r\n")
	s.write("job.hcl", oneGroup("", witness("t", `identity "i" {
  aud  = ["a"]
  env  = true
  file = true
}
`+templateBlock("local/value", `{{ env "attr.kernel.name" }} {{ env "SECOND" }}{{ env "UNSET" }} {{ env (print "NOMAD_TOKEN_" "i") }}`, "")+
		templateBlock("local/first", `FIRST={{ envOrDefault "SECOND" "1" }}`, "env = true")+
		"template {\nsource = \"more.tpl\"\ndestination = \"local/second\"\nenv = true\n}")))
	must.Eq(t, "linux 12 <identity.i>", s.do("render", "job.hcl", "--template", "value"))
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	token := func() string { return strings.TrimSpace(s.read(s.taskPath(theTask, "secrets/nomad_i.jwt"))) }
	first := token()
	must.Eq(t, []string{"linux 12 " + first}, s.noteValues(theTask, "start"))
	must.Eq(t, "SECOND=12\r\n", s.read(s.taskPath(theTask, "local/second")))
	info, err := os.Stat(s.taskPath(theTask, "local/value"))
	must.NoError(t, err)
	must.Eq(t, 0o600, info.Mode())

	s.do("rotate", theTask+"/identity.i")
	s.eventually("the token is renewed", func() bool { return token() != first })
	s.awaitNote(theTask, "start", "linux 12 "+token())
}

func TestNamespacesKeepServicesAndVariablesApart(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.do("var", "put", "db", "v=default")
	s.do("var", "put", "common", "v=common")
	s.do("var", "put", "--namespace", "prod", "db", "v=prod")
	must.Eq(t, "default", s.do("var", "get", "db", "v"))
	must.StrNotContains(t, s.do("var", "list", "--namespace", "prod"), "common")
	job := func(namespace string, port int) string {
		return fmt.Sprintf("job %q {\nnamespace = %[1]q\ngroup \"g\" {\n%s%s}\n}\n", namespace,
			witness("web", fmt.Sprintf("service {\nname = \"api.internal\"\nport = \"%d\"\n}", port)),
			witness("t", "depends_on = [\"web\"]\n"+templateBlock("local/value",
				`{{ range nomadServices }}{{ range nomadService .Name }}{{ .Port }} {{ end }}{{ end }}{{ (nomadVar "db").v }} {{ (nomadVar "common").v }}`, "")))
	}
	s.write("job.hcl", job("prod", 5001)+job("staging", 5002))
	s.start("run", "job.hcl")
	for task, want := range map[string]string{"prod/g.0/t": "5001 prod common", "staging/g.0/t": "5002 default common"} {
		s.quiesce(task)
		must.Eq(t, []string{want}, s.noteValues(task, "start"))
	}
	s.do("var", "put", "--namespace", "staging", "db", "v=staging")
	s.awaitNote("staging/g.0/t", "start", "5002 staging common")
}

func TestATemplateThatATaskCanWriteReadsOnlyWhatIsTheTasksOwn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for path, value := range map[string]string{"nomad/jobs/j/db": "own", "nomad/jobs/j2": "canary", "other": "canary"} {
		s.do("var", "put", path, "v="+value)
	}
	s.write("other", "canary")
	from := func(source, destination string) string {
		return fmt.Sprintf("template {\nsource = %q\ndestination = %q\nchange_mode = \"noop\"\n}\n", source, destination)
	}
	s.write("job.hcl", oneGroup("", witness("t", from("local/in", "local/direct")+
		templateBlock("local/copy", `{{ file "local/in" }}`, "")+from("local/copy", "local/indirect")+
		templateBlock("local/made", `{{ "{{ len (nomadVar \"other\") }}" }}`, "")+from("local/made", "local/trusted"))))
	s.start("run", "job.hcl")
	s.eventually("the job's own text is rendered", func() bool { return s.read(s.taskPath(theTask, "local/trusted")) == "1" })
	write := func(text string) { s.write(".reconcile/alloc/"+theTask+"/local/in", text) }
	write(`{{ range nomadVarList "nomad/jobs/j" }}{{ (nomadVar .Path).v }}{{ end }} {{ file "local/trusted" }}{{ nomadServices }}`)
	s.awaitState(theTask, api.Running)

	for _, c := range [][2]string{
		{`nomadVar "other"`, "only variables under nomad/jobs/j"},
		{fmt.Sprintf("file %q", s.path("other")), "only files in the task's directories"},
		{`nomadVar "nomad/jobs/j2"`, "var nomad/jobs/j2"},
		{`nomadVarList`, "var.list"},
		{`file "../../../../../other"`, "../other"},
		{`secret "kv/a"`, "through a vault block"},
		{`tree "/"`, "no key or node in Consul"},
	} {
		write("{{ " + c[0] + " }}")
		for _, name := range []string{"local/direct", "local/indirect"} {
			s.await(theTask+"/template."+name, "is denied "+c[0], func(r api.Resource) bool { return strings.Contains(r.Error, c[1]) })
			must.Eq(t, "own 1[]", s.read(s.taskPath(theTask, name)))
		}
	}
}

func TestNoValueIsShownByATemplateThatFailsOrWaits(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.do("var", "put", "app", "v=canary", "path=/canary", "odd=a canary", "text={{ canary }}")
	texts := []string{".v | identity", ".v | certificate", ".v | file", ".path | file", ".v | nomadVar", ".odd | nomadVar", "nomadService .v | parseInt"}
	blocks := templateBlock("local/text", `{{ (nomadVar "app").text }}`, "") + "template {\nsource = \"local/text\"\ndestination = \"local/last\"\n}\n"
	// Behind a task that has started, a denial ends nothing.
	s.write("job.hcl", oneGroup("", witness("t", "")))
	r := s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	for i, text := range texts {
		blocks += templateBlock(fmt.Sprint("local/", i), `{{ with nomadVar "app" }}{{ `+text+` }}{{ end }}`, "")
	}
	s.write("job.hcl", oneGroup("", witness("t", blocks)))
	s.do("reload")
	for i, want := range []string{"no identity named", "no certificate named", "(absent)", "access denied", "(absent)", "a path is names", "must be a string"} {
		s.await(fmt.Sprint(theTask, "/template.local/", i), "says "+want, func(r api.Resource) bool { return strings.Contains(fmt.Sprint(r), want) })
	}
	s.await(theTask+"/template.local/last", "fails", func(r api.Resource) bool { return strings.Contains(r.Error, "line 1") })
	plan, _ := s.try("plan", "job.hcl")
	must.StrNotContains(t, r.output()+s.do("status", "--json")+s.do("events")+plan, "canary")
}

func TestWhatTheReleaseRenderedIsPutRightWithNoAction(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("crlf.tpl", "a\r\n{{ sprig_uuidv4 }}")
	s.write("value", "one")
	const cut = `={{ (nomadVar "p").v }}`
	provider := func(port int) string {
		return witness("web", fmt.Sprintf("service {\nname = \"web\"\nport = \"%d\"\n}", port))
	}
	s.write("job.hcl", oneGroup("", provider(5001)+witness("t", `depends_on = ["web"]
identity "i" {
  aud = ["a"]
  env = true
}
template {
  source      = "crlf.tpl"
  destination = "local/crlf"
  change_mode = "restart"
}
`+templateBlock("secrets/env", "PW"+cut+"\nTOKEN={{ env \"NOMAD_TOKEN_i\" }}", "env = true")+
		templateBlock("secrets/once", "ONCE"+cut, "env = true\nonce = true")+
		templateBlock("local/fact", `{{ env "attr.kernel.name" }}`, "")+
		templateBlock("local/chained", `{{ file "local/fact" }}`, "")+
		templateBlock("local/ports", `{{ range nomadService "web" }}{{ .Port }}{{ end }}`, "")+
		s.valueFrom("value", `change_mode = "signal"`)))+
		"job \"other\" {\nnamespace = \"staging\"\ngroup \"g\" {\n"+provider(5002)+"}\n}\n")
	must.Eq(t, 0, s.startRelease("var", "put", "p", "v=abc#def").wait())
	old := s.startRelease("run", "job.hcl")
	rendered := func(name string) string { return s.read(s.taskPath(theTask, "local/"+name)) }
	s.eventually("both services are listed", func() bool { return len(rendered("ports")) == len("50015002") })
	s.quiesce(theTask)
	pid, crlf := s.status()[theTask].PID, rendered("crlf")
	must.Eq(t, "abc", s.environOf(pid)["PW"])
	old.kill()

	s.write("value", "two") // a real change is still delivered
	s.start("run", "job.hcl")
	s.awaitNote(theTask, "HUP", "two")
	s.eventually("all is rendered again", func() bool {
		return rendered("chained") == "linux" && rendered("ports") == "5001" && rendered("crlf") == strings.Replace(crlf, "\n", "\r\n", 1)
	})
	s.quiesce(theTask)
	must.Eq(t, pid, s.status()[theTask].PID)

	s.do("restart", theTask)
	s.awaitNote(theTask, "start", "two")
	s.quiesce(theTask)
	environ := s.environOf(s.status()[theTask].PID)
	must.Eq(t, []string{"abc#def", "abc#def"}, []string{environ["PW"], environ["ONCE"]})
}

func TestFieldsThatTheReleaseDidNotKeepOfConsulOweNoAction(t *testing.T) {
	t.Parallel()
	s, consul := newConsulSite(t, "restart", `{{ ls "dir" | toJSON }}{{ service "consul|any" | toJSON }}{{ tree "" }}`)
	consul.Put("dir/a", "1")
	old := s.startRelease("run", "job.hcl")
	s.quiesce(theTask)
	pid := s.status()[theTask].PID
	old.kill()

	// The stored answers are rendered first, as Consul is out of reach.
	reachable := s.env
	s.env = []string{"CONSUL_HTTP_ADDR=unix://" + s.path("no-consul")}
	r := s.start("run", "job.hcl")
	value := func() string { return s.read(s.taskPath(theTask, "local/value")) }
	s.eventually("it is rendered again", func() bool { return strings.HasSuffix(value(), "][]") })
	r.kill()

	s.env = reachable
	s.start("run", "job.hcl")
	s.eventually("it has the new fields", func() bool {
		return strings.Contains(value(), `"Passing":1`) && !strings.Contains(value(), `"ModifyIndex":0`)
	})
	s.quiesce(theTask)
	must.Eq(t, pid, s.status()[theTask].PID)
}
