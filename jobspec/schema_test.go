package jobspec

import (
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestSchemasNameOnlyWhatExists(t *testing.T) {
	types := []valueType{typeText, typeTexts, typeName, typeNames, typeFixed, typeNumber, typeNumbers, typeBool, typeDuration, typeSignal}
	for declared, compiled := range grammar() {
		for name := range strings.FieldsSeq(declared.public) {
			must.MapContainsKey(t, compiled.args, name)
		}
		for name, a := range compiled.args {
			must.True(t, slices.Contains(types, a.typ) || strings.Contains(string(a.typ), "|"), must.Sprintf("%s has the type %q", name, a.typ))
		}
	}
}

func TestNamesAndTypesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"syntax", inTask(`user = = # here`), "error: Invalid expression"},
		{"space after a heredoc's marker", inTask("user = <<EOT # here\na\nEOT"), "error: Nothing may follow the marker"},
		{"the same, before text that is no HCL", inTask("user = <<EOT # here\n${a} `b`\nEOT"), "error: Nothing may follow the marker"},
		{"shell default", inTask(`user = "${A:-b}" # here`), "error: $${"},
		{"quoted name of HCL 1", inTask(block("env", `"A" = 1 # here`)), `error: env = { "a.b" = "c" }`},
		{"block of HCL 1 in a value", inTask(block("config", "mounts = [{", "options { # here", "}", "}]")), `error: takes "=": name = { ... }`},
		{"unknown argument", inTask(`kill_timout = "1s" # here`), `error: This task block has no argument "kill_timout". Did you mean "kill_timeout"?`},
		{"misspelt required argument", inGroup(block(`task "a"`, `drivr = "x" # here`)), `error: Did you mean "driver"?`},
		{"unknown block", inTask(`templat {} # here`), `error: Did you mean "template"?`},
		{"misplaced block", inGroup(app + `template {} # here`), "error: It belongs in a task block."},
		{"misplaced block with two homes", inTask(`update {} # here`), `error: This task block cannot hold "update" blocks. It belongs in a group or job block.`},
		{"misspelt only task", inGroup(`tsak "a" {} # here`), `error: Did you mean "task"?`},
		{"top-level block", `local {} # here` + "\n" + inTask(""), `error: Did you mean "locals"?`},
		{"top-level argument", `a = 1 # here` + "\n" + inTask(""), `error: "a" cannot be set outside a block`},
		{"block as argument", inTask(`logs = {} # here`), `error: "logs" is a block`},
		{"argument as block", inTask(`user {} # here`), `error: "user" is an argument here`},
		{"duplicate block", inTask("logs {}\nlogs {} # here"), "error: The first is at <stdin>:5"},
		{"duplicate argument", inTask("user = \"a\"\nuser = \"b\" # here"), "error: Attribute redefined"},
		{"missing label", inTask(`certificate {} # here`), "error: This certificate block needs a name"},
		{"extra label", inTask(`logs "a" {} # here`), "error: This logs block takes no label"},
		{"missing argument", inGroup(`task "a" {} # here`), `error: This task block needs "driver"`},
		{"number", inGroup(app + `count = "two" # here`), "error: count: a number is required"},
		{"fraction", inGroup(app + `count = 1.5 # here`), "error: a whole number"},
		{"negative", inGroup(app + `count = -1 # here`), "error: count must be from 0 to 10000"},
		{"bool", inTask(`leader = "yes" # here`), "error: leader: a bool is required"},
		{"list", inTask(`depends_on = "db" # here`), "error: a list is required, not a string"},
		{"null element", inCertificate(`dns_names = [null] # here`), "error: element 1 is null"},
		{"choice", inJob(app + `type = "bach" # here`), `error: "bach" is not one of service, batch, system, sysbatch; did you mean "batch"?`},
		{"unquoted choice", inJob(app + `type = batch # here`), "error: put it in quotes"},
		{"signal", inTask(`kill_signal = "SIGHUPP" # here`), `error: "SIGHUPP" is not a signal; did you mean "SIGHUP"?`},
		{"duration", inTask(`kill_timeout = "5" # here`), `error: "5" is not a duration`},
		{"duration without unit", inTask(`kill_timeout = 5 # here`), "warning: counts nanoseconds"},
		{"env value", inTask(block("env", `A = [1] # here`)), "error: A: a string is required, not a list"},
		{"env map value", inTask("env = {\nA = 1\nB = {} # here\n}"), "error: B: a string is required, not a map"},
		{"env name", inTask("env = {\n\"A=B\" = 1 # here\n}"), "error: cannot be the name of an environment variable"},
		{"env NUL", inTask(block("env", `A = "\u0000" # here`)), "error: cannot hold a NUL"},
		{"name in an ignored block", inTask(block("resources", `memroy = 1 # here`)), `error: Did you mean "memory"?`},
		{"type in an ignored block", inJob(app + block("reschedule", `delay = "soon" # here`)), `error: "soon" is not a duration`},
		{"perms", inTemplate(`perms = "rw" # here`), "error: not an octal file mode"},
	})
}
