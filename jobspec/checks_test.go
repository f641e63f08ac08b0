package jobspec

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

var app = taskBlock("app", "")

func block(header string, lines ...string) string {
	return header + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func inTemplate(lines ...string) string {
	return inTask(block("template", append([]string{`data = "x"`, `destination = "local/x"`}, lines...)...))
}

func inCertificate(lines ...string) string { return inTask(block(`certificate "tls"`, lines...)) }

func inCheck(lines ...string) string {
	return inTask(block("service", `port = "80"`, block("check", lines...)))
}

func TestNamesAndTypesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"syntax", inTask(`user = = # here`), "error: Invalid expression"},
		{"space after a heredoc's marker", inTask("user = <<EOT # here\na\nEOT"), "error: Nothing may follow the marker"},
		{"the same, before text that is no HCL", inTask("user = <<EOT # here\n${a} `b`\nEOT"), "error: Nothing may follow the marker"},
		{"shell default", inTask(`user = "${A:-b}" # here`), "error: $${"},
		{"quoted name of HCL 1", inTask(block("env", `"A" = 1 # here`)), `error: env = { "a.b" = "c" }`},
		{"block of HCL 1 in a value", inTask(block("config", "mounts = [{", "options { # here", "}", "}]")), `error: takes "=": name = { ... }`},
		{"unknown argument", inTask(`kill_timout = "1s" # here`), `error: A task block has no argument "kill_timout". Did you mean "kill_timeout"?`},
		{"misspelt required argument", inGroup(block(`task "a"`, `drivr = "x" # here`)), `error: Did you mean "driver"?`},
		{"unknown block", inTask(`templat {} # here`), `error: Did you mean "template"?`},
		{"misplaced block", inGroup(app + `template {} # here`), "error: It belongs in a task block."},
		{"misspelt only task", inGroup(`tsak "a" {} # here`), `error: Did you mean "task"?`},
		{"top-level block", `local {} # here` + "\n" + inTask(""), `error: Did you mean "locals"?`},
		{"top-level argument", `a = 1 # here` + "\n" + inTask(""), `error: "a" cannot be set outside a block`},
		{"block as argument", inTask(`logs = {} # here`), `error: "logs" is a block`},
		{"argument as block", inTask(`user {} # here`), `error: "user" is an argument here`},
		{"duplicate block", inTask("logs {}\nlogs {} # here"), "error: The first is at <stdin>:5"},
		{"duplicate argument", inTask("user = \"a\"\nuser = \"b\" # here"), "error: Attribute redefined"},
		{"missing label", inTask(`certificate {} # here`), "error: A certificate block needs a name"},
		{"extra label", inTask(`logs "a" {} # here`), "error: A logs block takes no label"},
		{"missing argument", inGroup(`task "a" {} # here`), `error: A task block needs "driver"`},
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

func TestStructureIsChecked(t *testing.T) {
	port := func(lines ...string) string { return block("network", block(`port "http"`, lines...)) }
	runChecks(t, []check{
		{"empty job", `job "a" {} # here`, "error: Job has no tasks"},
		{"empty group", inJob(`group "a" {} # here`), "error: Group has no tasks"},
		{"duplicate job", inTask("") + "job \"shop\" { # here\n" + app + "}", `error: A job named "shop" is already declared at <stdin>:1`},
		{"duplicate group", inJob(block(`group "a"`, app) + "group \"a\" { # here\n" + app + "}"), "error: Duplicate group"},
		{"duplicate task", inGroup(app + `task "app" { driver = "x" } # here`), "error: Duplicate task"},
		{"task named alloc", inGroup(`task "alloc" { driver = "x" } # here`), `error: cannot be named "alloc"`},
		{"task name with slash", inGroup(`task "a/b" { driver = "x" } # here`), "error: cannot hold a slash"},
		{"job id", inJob(app + `id = ".." # here`), "error: cannot start with a dot"},
		{"certificate name", inTask(`certificate "" {} # here`), "error: cannot be empty"},
		{"identity name", inTask(`identity "a\nb" {} # here`), "error: a character that does not print"},
		{"signer name", inJob(app + `signer "` + strings.Repeat("a", 129) + `" {} # here`), "error: longer than 128 bytes"},
		{"two leaders", inGroup(taskBlock("a", "leader = true") + taskBlock("b", "leader = true # here")), `error: The task "a" at <stdin>:3 already leads`},
		{"sidecar without hook", inTask(block("lifecycle", "sidecar = true # here")), "warning: sidecar needs a hook"},
		{"deadline", inJob(app + block("update", `healthy_deadline = "1s" # here`)), "error: longer than min_healthy_time"},
		{"port range", inGroup(app + port(`static = 70000 # here`)), "error: static must be from 0 to 65535"},
		{"duplicate port", inGroup(app + block("network", `port "a" {}`, `port "a" {} # here`)), "error: Duplicate port"},
		{"port of group and task", inGroup(port() + taskBlock("a", block("resources", block("network", `port "http" {} # here`)))), "refusal: Port label used twice"},
		{"static port and count", inGroup(app + "count = 2\n" + port(`static = 80 # here`)), "refusal: only one can have port 80"},
		{"static port twice", inJob(block(`group "a"`, app, port("static = 80")) + block(`group "b"`, app, port("static = 80 # here"))), `refusal: the group "a" has port 80`},
		{"service port", inGroup(app + port() + block("service", `port = "htp" # here`)), `error: no port "htp" in a network block. Did you mean "http"?`},
		{"check port", inCheck(`type = "tcp"`, `port = "db" # here`), `error: no port "db"`},
		{"container port", inGroup(port() + block(`task "a"`, `driver = "docker"`, block("config", "ports = [", `"http",`, `"db", # here`, "]"))), `error: no port "db"`},
		{"port variable", inGroup(port() + taskBlock("a", block("env", `A = "${NOMAD_PORT_htp}" # here`))), `warning: stays as it is typed. The group "web" has no port "htp". Did you mean "http"?`},
		{"check without port", inTask(block("service", `check { type = "tcp" } # here`)), "refusal: Check has no port"},
		{"script check", inTask(block("service", `check { type = "script" } # here`)), `error: A script check needs "command"`},
		{"check protocol", inCheck(`type = "http"`, `protocol = "htps" # here`), "error: not one of http, https"},
		{"service task", inGroup(app + block("service", `task = "ap" # here`)), `error: no task "ap". Did you mean "app"?`},
		{"task of a task's service", inTask(block("service", `task = "other" # here`)), "warning: belongs to that task"},
		{"depends_on", inGroup(app + taskBlock("b", `depends_on = ["ap"] # here`)), `error: Did you mean "app"?`},
		{"depends_on in another group", inJob(taskBlock("db", "") + taskBlock("b", `depends_on = ["db"] # here`)), `error: Did you mean "db.db"?`},
		{"depends_on no instance", inJob(block(`group "a"`, "count = 0", app) + taskBlock("b", `depends_on = ["a.app"] # here`)), "warning: Dependency never runs"},
		{"depends on itself", inTask(`depends_on = ["app"] # here`), "error: web.app waits for web.app (depends_on, <stdin>:5)"},
		{
			"cycle", inGroup(taskBlock("a", `depends_on = ["b"] # here`) + taskBlock("b", `depends_on = ["web.a"]`)),
			"error: web.a waits for web.b (depends_on, <stdin>:5); web.b waits for web.a (depends_on, <stdin>:9).",
		},
		{
			"cycle through prestart", inGroup(app + taskBlock("init", "lifecycle { hook = \"prestart\" } # here\ndepends_on = [\"app\"]")),
			"error: web.app waits for web.init (a prestart task, <stdin>:9); web.init waits for web.app (depends_on, <stdin>:10).",
		},
		{
			"cycle through poststop", inGroup(taskBlock("a", `depends_on = ["z"] # here`) + taskBlock("z", `lifecycle { hook = "poststop" }`)),
			"error: web.z waits for web.a (as a poststop task, <stdin>:9).",
		},
	})
}

func TestWhatOnlyNomadCanDoBlocksRun(t *testing.T) {
	runChecks(t, []check{
		{"artifact", inTask(`artifact { source = "x" } # here`), "refusal: Not supported: artifact"},
		{"periodic", inJob(app + `periodic { cron = "@daily" } # here`), "refusal: Not supported: periodic"},
		{"connect", inGroup(app + block("service", `port = "connect-proxy"`, "connect { # here", "sidecar_service {}", "}")), "refusal: Not supported: service.connect"},
		{"volume", inGroup(app + `volume "v" { type = "csi" } # here`), "refusal: Not supported: volume"},
		{"bridge", inGroup(app + block("network", `mode = "bridge" # here`)), "refusal: network mode bridge"},
		{"grpc check", inCheck(`type = "grpc" # here`), "refusal: grpc check"},
		{"secret of a job", inJob(app + `secret "s" { path = "p" } # here`), "refusal: Not supported: secret"},
		{"secret of a group", inGroup(app + `secret "s" { path = "p" } # here`), "refusal: Not supported: secret"},
		{
			"port and task of a sidecar",
			inGroup(app + block("service", "connect {} # here") + block("service", `port = "connect-proxy-a"`, `task = "connect-proxy-a"`)),
			"refusal: Not supported: service.connect",
		},
		{"the same with no sidecar", inGroup(app + block("service", `port = "connect-proxy-a" # here`)), "error: Unknown port"},
		{"placeholder for a namespace", inJob(app + `namespace = "${namespace}" # here`), "refusal: namespace must be known when the job is read"},
		{"placeholder in a network mode", inGroup(app + block("network", `mode = "cni/${name}" # here`)), "refusal: mode must be known"},
		{"unquoted network mode", inGroup(app + block("network", `mode = host # here`)), "error: put it in quotes"},
		{"manual health", inJob(app + block("update", `health_check = "manual" # here`)), `refusal: health_check = "manual"`},
		{"argument", inGroup(app + `max_run_duration = "1h" # here`), "refusal: max_run_duration"},
	})
}

func TestPlacementGetsOneNote(t *testing.T) {
	src := inJob(`datacenters = ["a"] # here` + "\n" + block("constraint", "attribute = attr.kernel.name", "value = 1") +
		taskBlock("a", block("resources", "cpu = 1")) + taskBlock("b", block("resources", "cpu = 1")))
	_, diags := loadText(src, Options{})
	must.Len(t, 1, diags)
	must.Eq(t, SeverityNote, diags[0].Severity)
	must.StrHasSuffix(t, ": constraint, datacenters, resources.cpu.", diags[0].Detail)
	must.Eq(t, markedLine(t, src), diags[0].Range.Start.Line)
}

func TestInputsAreChecked(t *testing.T) {
	auth := func(lines ...string) string {
		return inTask("identity \"push\" {}\n" + block(`registry_auth "hub"`, lines...))
	}
	runChecks(t, []check{
		{"mode", inTemplate(`change_mode = "restrat" # here`), `error: did you mean "restart"?`},
		{"both spellings", inTemplate(`change_mode = "noop" # here`, "change_mode {}"), "error: Both spellings of change_mode"},
		{"splay beside the block", inTemplate(`splay = "1s" # here`, "change_mode {}"), "error: splay cannot be used together"},
		{"no change_script", inTemplate(`change_mode = "script" # here`), "error: needs a change_script block"},
		{"no command", inTemplate(`change_mode { mode = "script" } # here`), "error: needs a command"},
		{"unused signal", inTemplate(`change_signal = "hup" # here`), `warning: change_signal is used only with change_mode = "signal"`},
		{"unused script", inTemplate(`change_script { command = "x" } # here`), `warning: used only with change_mode = "script"`},
		{"unused splay", inTemplate(`change_mode { splay = "1s" } # here`), "warning: splay delays an action"},
		{"env and signal", inTemplate("env = true", `change_mode = "signal" # here`), "warning: Environment changes only on restart"},
		{"source and data", inTask(block("template", `source = "a"`, `data = "b" # here`, `destination = "c"`)), "error: but not both"},
		{"no text", inTask(`template { destination = "c" } # here`), "error: needs data or source"},
		{"wait", inTemplate(block("wait", `min = "2s"`, `max = "1s" # here`)), "error: max must be at least min"},
		{"short ttl", inTask(`identity { ttl = "2s" } # here`), "error: ttl must be at least 3s"},
		{"two names", inTask(`identity "a" { name = "b" } # here`), "error: Identity has two names"},
		{"duplicate identity", inTask("identity {}\n" + `identity { name = "default" } # here`), "error: Duplicate identity"},
		{"unused filepath", inTask(block("identity", "file = false", `filepath = "a" # here`)), "warning: filepath is not used"},
		{"token in env", inTask(`identity "a" { env = true } # here`), "warning: keeps the NOMAD_TOKEN_a that it started with"},
		{"Vault token in env", inTask(block("vault", "env = true # here", `change_mode = "noop"`)), "warning: keeps the VAULT_TOKEN"},
		{
			"one variable", inTask(block(`identity "a-b"`, "env = true", `change_mode = "restart"`) + "identity \"a_b\" { # here\nenv = true\nchange_mode = \"restart\"\n}"),
			"error: NOMAD_TOKEN_a_b is also set",
		},
		{"inherited vault without change_mode", inGroup("vault {} # here\n" + app + taskBlock("b", "")), "warning: vault block has no change_mode"},
		{"unknown signer", inJob(`signer "internal" {}` + "\n" + taskBlock("a", `certificate "c" { signer = "interal" } # here`)), `error: Did you mean "internal"?`},
		{"unknown trust", inCertificate(`trust = ["default", "x"] # here`), `error: No job declares a signer "x"`},
		{"unknown signer in bundle", inTask(`ca_bundle "b" { signers = ["x"] } # here`), `error: No job declares a signer "x"`},
		{"empty bundle", inTask(`ca_bundle "b" {} # here`), "error: needs signers, files or both"},
		{"leaf outlasts signer", inCertificate(`ttl = "400d" # here`), `warning: Its ttl is 400d and that of the signer "default" is 365d`},
		{"late renewal", inCertificate(`renew_after = "23h" # here`), "warning: which is after 19h12m"},
		{"half a CA", inJob(app + `signer "s" { cert_file = "a" } # here`), "error: both cert_file and key_file"},
		{"ttl of own CA", inJob(app + block(`signer "s"`, `cert_file = "a"`, `key_file = "b"`, `ttl = "1h" # here`)), "error: ttl is for a generated signer"},
		{"key type", inCertificate(`key_type = "rsa-2084" # here`), `error: did you mean "rsa-2048"?`},
		{"IP address", inCertificate("ip_addresses = [", `"::1",`, `"10.0.0.256", # here`, "]"), `error: "10.0.0.256" is not an IPv4 or IPv6 address`},
		{"DNS name", inCertificate(`dns_names = ["*.ok.test", "a b"] # here`), `error: "a b" is not a host name`},
		{"address as DNS name", inCertificate(`dns_names = ["10.0.0.1"] # here`), "error: belongs in ip_addresses"},
		{"URI", inCertificate(`uris = ["web"] # here`), "error: not an absolute URI"},
		{"usage", inCertificate(`usages = ["sever"] # here`), `error: did you mean "server"?`},
		{"common name", inCertificate(`common_name = "` + strings.Repeat("a", 65) + `" # here`), "error: at most 64 bytes"},
		{"unknown identity", auth(`registries = ["r"]`, `identity = "psuh" # here`), `error: Did you mean "push"?`},
		{"no registry", auth(`registries = [] # here`, `identity = "push"`), "error: at least one is required"},
		{"colon in user name", auth(`registries = ["r"]`, `identity = "push"`, `username = "a:b" # here`), "error: a colon"},
		{"no credential", inTask(`registry_auth "r" { registries = ["r"] } # here`), "error: exactly one of identity, token_file and vault_secret, and has 0"},
	})
}

func TestWrittenPathsAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"outside", inTask(templateTo(`"local/../../x" # here`)), "error: is outside the task's directory"},
		{"beside alloc", inTask(templateTo(`"${NOMAD_ALLOC_DIR}/../allocx" # here`)), "error: is outside the task's directory"},
		{"absolute and outside", inTask(templateTo(`"/../etc/passwd" # here`)), "error: is outside the task's directory"},
		{"folder", inTask(templateTo(`"${NOMAD_SECRETS_DIR}" # here`)), "error: is a folder"},
		{"slash", inTask(templateTo(`"local/a/" # here`)), "error: ends in a slash"},
		{"empty", inTask(templateTo(`"" # here`)), `error: needs "destination"`},
		{"same path", inTask(templateTo(`"local/./x"`) + templateTo(`"${NOMAD_TASK_DIR}/x" # here`)), "error: local/x is also written by the template at <stdin>:7"},
		{"identity's file", inTask("identity { file = true }\n" + templateTo(`"secrets/nomad_token" # here`)), "error: also written by the identity"},
		{"Vault's file", inTask(templateTo(`"secrets/vault_token"`) + "vault { change_mode = \"\" } # here"), "error: also written by the template"},
		{"certificate's folder", inTask("certificate \"c\" {}\n" + templateTo(`"secrets/c/extra" # here`)), "error: is inside secrets/c, the folder of the certificate"},
		{"file and folder", inTask(templateTo(`"local/a/b" # here`) + templateTo(`"local/a"`)), "error: needs local/a to be a folder"},
		{"two tasks", inGroup(taskBlock("a", templateTo(`"../alloc/x"`)) + taskBlock("b", templateTo(`"${NOMAD_ALLOC_DIR}/x" # here`))), "error: ../alloc/x is also written"},
	})
}

func TestExpressionsAreChecked(t *testing.T) {
	dynamic := func(lines ...string) string { return inTask(block(`dynamic "identity"`, lines...)) }
	runChecks(t, []check{
		{"unknown variable", `variable "image" { default = 1 }` + "\n" + inTask(`user = var.imgae # here`), `error: Did you mean "var.image"?`},
		{"unknown local", inTask(`user = local.a # here`), "error: local.a is not declared"},
		{"wrong namespace", `locals { a = 1 }` + "\n" + inTask(`user = locals.a # here`), `error: Did you mean "local.a"?`},
		{"unknown function", inTask(`user = uper("a") # here`), `error: Did you mean "upper"?`},
		{"timestamp", inTask(`user = timestamp() # here`), "error: every reload would restart the task"},
		{"bcrypt", inTask(`user = bcrypt("a") # here`), "refusal: give the hash as a variable"},
		{"missing file", inTask(`user = file("no such file") # here`), "error: no such file"},
		{"file is a folder", inTask(`user = file(".") # here`), "error: not a regular file"},
		{"error in a local, once", block("locals", `a = 1 + "x" # here`) + inTask("user = local.a\nleader = local.a"), "error: Invalid operand"},
		{"cycle of locals", block("locals", "a = local.b # here", "b = local.a") + inTask(""), "error: local.a (<stdin>:2) uses local.b (<stdin>:3) uses local.a."},
		{"duplicate local", "locals { a = 1 }\nlocals { a = 2 } # here\n" + inTask(""), "error: local.a is already declared"},
		{"no value", "variable \"a\" {} # here\n" + inTask("user = var.a"), "error: --var, --var-file or NOMAD_VAR_a"},
		{"wrong default", block(`variable "a"`, "type = list(number)", `default = ["x"] # here`) + inTask(""), "error: var.a has the type list(number)"},
		{"misspelt default", block(`variable "a"`, "defaults = 1 # here") + inTask(""), `error: Did you mean "default"?`},
		{
			"validation", block(`variable "a"`, "default = 1", block("validation", "condition = var.a > 1 # here", `error_message = "Too small."`)) + inTask(""),
			"error: var.a: Too small.",
		},
		{"run-time count", inGroup(app + `count = NOMAD_ALLOC_INDEX + 1 # here`), "error: count must be known when the job is read"},
		{"node attribute", inTask(`user = "${meta.owner}" # here`), "warning: meta.owner has no value here"},
		{"misspelt NOMAD_ name in a local", "locals { a = NOMAD_TASKDIR } # here\n" + inTask(`user = local.a`), `warning: Did you mean "NOMAD_TASK_DIR"?`},
		{"missing meta", inTask(`user = "${NOMAD_META_a}" # here`), "warning: No meta block sets a"},
		{"for_each type", dynamic("for_each = 3 # here", "content {}"), "error: A list or a map is required, not a number"},
		{"run-time for_each", dynamic(`for_each = split(",", A) # here`, "content {}"), "error: The keys of for_each must be known"},
		{"no content", inTask(`dynamic "identity" { for_each = [] } # here`), "error: exactly one content block"},
		{"error in every turn, once", dynamic("for_each = [1, 2]", "labels = [identity.value]", block("content", "tll = 1 # here")), `error: Did you mean "ttl"?`},
	})
}

func TestEveryProblemIsReportedInOnePass(t *testing.T) {
	set, diags := loadText(inTask("user = []\nkill_signal = \"x\"\n"+templateTo(`"../x"`)+`certificate "c" { signer = "y" }`), Options{})
	var lines []int
	for _, d := range diags {
		lines = append(lines, d.Range.Start.Line)
	}
	must.Eq(t, []int{5, 6, 9, 11}, lines)
	must.Eq(t, "x", set.Jobs[0].Groups[0].Tasks[0].Templates[0].Data)
}
