package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestPortsAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"port range", inGroup(app + httpPort(`static = 70000 # here`)), "error: static must be from 0 to 65535"},
		{"duplicate port", inGroup(app + block("network", `port "a" {}`, `port "a" {} # here`)), "error: Duplicate port"},
		{"port of group and task", inGroup(httpPort() + taskBlock("a", block("resources", block("network", `port "http" {} # here`)))), "refusal: Port label used twice"},
		{"static port twice", inJob(block(`group "a"`, app, httpPort("static = 80")) + block(`group "b"`, app, httpPort("static = 80 # here"))), `refusal: the group "a" has port 80`},
		{"container port", inGroup(httpPort() + block(`task "a"`, `driver = "docker"`, block("config", "ports = [", `"http",`, `"db", # here`, "]"))), `error: no port "db"`},
		{"port variable", inGroup(httpPort() + taskBlock("a", block("env", `A = "${NOMAD_PORT_htp}" # here`))), `warning: stays as it is typed. The group "web" has no port "htp". Did you mean "http"?`},
	})
}

func TestPortOfAnotherTaskIsItsHostPort(t *testing.T) {
	db := taskBlock("my-db", block("resources", block("network", `port "admin-ui" { to = 80 }`)))
	mustSee(t, db, "", "NOMAD_PORT_my_db_admin_ui", "20002")
	mustSee(t, db, "", "NOMAD_PORT_my-db_admin-ui", "20002")
	mustSee(t, db, "", "NOMAD_IP_my_db_admin_ui", "127.0.0.1")
	mustSee(t, db, "", "NOMAD_ADDR_my_db_admin_ui", "127.0.0.1:20002")
	mustSee(t, db, "", "NOMAD_PORT_admin_ui", "80")
	mustSee(t, db+block("network", `port "my_db_admin_ui" { static = 7 }`), "", "NOMAD_PORT_my_db_admin_ui", "7")
}

func TestDotsInLabelsAreKeptAndReplaced(t *testing.T) {
	mustSee(t, block("network", `port "a.b" { static = 7 }`), "", "NOMAD_PORT_a.b", "7")
	mustSee(t, "", `meta = { "a.b-c" = "x" }`+"\n", "NOMAD_META_A.B_C", "x")
}

func TestPortsWhoseVariablesMeetKeepTheirOwnNumbers(t *testing.T) {
	src := inGroup(block("network", `port "a_b" { static = 1 }`, `port "a-b" { static = 2 } # here`) +
		taskBlock("app", block("env", `V = "${NOMAD_PORT_a_b} ${NOMAD_PORT_a-b}"`)))
	set, diags := loadText(src, Options{})
	mustReport(t, src, diags, "warning: Two ports for one variable")
	env := mustResolve(t, set.Jobs[0].Groups[0].Tasks[0], testInstance).Environ()
	must.Eq(t, []string{"1 2", "1"}, []string{env["V"], env["NOMAD_PORT_a_b"]})
}

func TestTwoTasksEachKeepTheirOwnPortOfOneLabel(t *testing.T) {
	own := block("resources", httpPort()) + block("service", `port = "http"`)
	g := mustLoad(t, inGroup(taskBlock("a", own)+taskBlock("b", own)), Options{}).Groups[0]
	in := Instance{Ports: map[string]int{g.Ports[0].Label: 1, g.Ports[1].Label: 2}}
	for i, want := range []string{"1", "2"} {
		task := mustResolve(t, g.Tasks[i], in)
		env := task.Environ()
		must.Eq(t, []string{want, "1", "2"}, []string{env["NOMAD_PORT_http"], env["NOMAD_PORT_a_http"], env["NOMAD_PORT_b_http"]})
		must.Eq(t, i+1, in.Ports[task.Services[0].Port])
		must.Eq(t, "http", task.PortLabel(g.Ports[i]))
		must.NotEq(t, "http", task.PortLabel(g.Ports[1-i]))
	}
}

func TestGroupWithAStaticPortRunsOneInstance(t *testing.T) {
	for _, ports := range []string{
		app + httpPort("static = 80 # here"),
		app + block("network", `port "a" {}`, `port "b" { static = 80 } # here`, `port "c" { static = 81 }`),
		taskBlock("a", block("resources", httpPort("static = 80 # here"))),
	} {
		src := inGroup("count = 3\n" + ports)
		set, diags := loadText(src, Options{})
		mustReport(t, src, diags, "warning: can have port 80, so this host runs 1 of the group's 3.")
		must.Eq(t, 1, set.Jobs[0].Groups[0].Count)
	}
	must.Eq(t, 0, mustLoad(t, inGroup(app+"count = 0\n"+httpPort("static = 80")), Options{}).Groups[0].Count)
	must.Eq(t, 3, mustLoad(t, inGroup(app+"count = 3\n"+httpPort("to = 80")), Options{}).Groups[0].Count)
}
