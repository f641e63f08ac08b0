package jobspec

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/zclconf/go-cty/cty"
)

var anyOptions = Schema{Type: cty.DynamicPseudoType}

const twoPorts = "network {\nport \"http\" { to = 80 }\nport \"admin-ui\" {}\n}\n"

func TestRuntimeVariablesStandAsTypedUntilResolved(t *testing.T) {
	for _, c := range []struct{ written, loaded, resolved string }{
		{`"${NOMAD_TASK_DIR}/x"`, "${NOMAD_TASK_DIR}/x", "/data/app/local/x"},
		{`NOMAD_ALLOC_ID`, "${NOMAD_ALLOC_ID}", "0123456789ab"},
		{`"${NOMAD_ADDR_admin-ui}"`, "${NOMAD_ADDR_admin-ui}", "127.0.0.1:20002"},
		{`"n${NOMAD_ALLOC_INDEX + 1}"`, "n${NOMAD_ALLOC_INDEX + 1}", "n3"},
		{`NOMAD_ALLOC_INDEX * 2`, "${NOMAD_ALLOC_INDEX * 2}", "4"},
		{`"${attr.unique.network.ip-address}"`, "${attr.unique.network.ip-address}", "127.0.0.1"},
		{`"${node.unique.name} ${attr.a} ${attr.a.b}"`, "${node.unique.name} ${attr.a} ${attr.a.b}", "node1 ${attr.a} ${attr.a.b}"},
		{`"${env["NOMAD_JOB_NAME"]}"`, `${env["NOMAD_JOB_NAME"]}`, "shop"},
		{`"${NOMAD_META_ROLE}"`, "${NOMAD_META_ROLE}", "r2"},
		{`"${OTHER}!"`, "${OTHER}!", "app!"},
		{`"${HOME}"`, "${HOME}", "${HOME}"},
		{`"$${NOMAD_TASK_DIR}"`, "${NOMAD_TASK_DIR}", "${NOMAD_TASK_DIR}"},
		{`local.paths.conf`, "${NOMAD_TASK_DIR}/c", "/data/app/local/c"},
		{`join(",", [for p in ["a", "b"] : "${p}${NOMAD_ALLOC_INDEX}"])`, "a${NOMAD_ALLOC_INDEX},b${NOMAD_ALLOC_INDEX}", "a2,b2"},
	} {
		t.Run(c.written, func(t *testing.T) {
			for _, env := range []string{"env {", "env = {"} {
				task := mustLoadTask(t, `locals { paths = { conf = "${NOMAD_TASK_DIR}/c" } }`+"\n"+inGroup(
					twoPorts+`meta { role = "r${NOMAD_ALLOC_INDEX}" }`+"\n"+taskBlock("app", env+"\nOTHER = NOMAD_TASK_NAME\nV = "+c.written+"\n}")))
				must.Eq(t, c.resolved, mustResolve(t, task, testInstance).Env["V"])
				must.Eq(t, c.loaded, task.Env["V"])
			}
		})
	}
}

func TestEnvCanExtendWhatItOverrides(t *testing.T) {
	src := `locals { path = "${PATH}:/opt" }` + "\n" + inTask(block("env", "PATH = local.path", `A = "${B}"`, `B = "${A}"`, `C = "${SECRET}"`))
	task := mustLoad(t, src, Options{Environ: []string{"PATH=/bin", "SECRET=s"}}).Groups[0].Tasks[0]
	must.Eq(t, map[string]string{"PATH": "/bin:/opt", "A": "${A}", "B": "${A}", "C": "${SECRET}"}, mustResolve(t, task, testInstance).Env)
}

func TestInstanceEnvReachesOnlyTheProcess(t *testing.T) {
	task := mustLoadTask(t, inTask(block("config", `args = ["${TOKEN}"]`)+block("env", `COPY = "${TOKEN}"`)+
		block("template", `data = "${TOKEN} ${COPY} ${NOMAD_ALLOC_INDEX}"`, `destination = "x"`)))
	in := testInstance
	in.Env = map[string]string{"TOKEN": "${NOMAD_TASK_DIR}"}
	resolved := mustResolve(t, task, in)
	config, diags := resolved.Config(anyOptions)
	must.SliceEmpty(t, diags)
	must.Eq(t, `{"args":["${NOMAD_TASK_DIR}"]}`, string(config))
	must.Eq(t, "${NOMAD_TASK_DIR}", resolved.Env["COPY"])
	must.Eq(t, "${TOKEN} ${TOKEN} 2", resolved.Templates[0].Data)
}

func TestErrorsDoNotRepeatInstanceEnv(t *testing.T) {
	src := inTask(block("config", `n = parseint(TOKEN, 10) # here`))
	_, diags := mustLoadTask(t, src).Resolve(Instance{Env: map[string]string{"TOKEN": "canary"}})
	mustReport(t, src, diags, "error: may be secret")
	must.StrNotContains(t, diags.Error(), "canary")
}

func TestResolveChecksRuntimeValues(t *testing.T) {
	for _, c := range []check{
		{"escape", inTask(templateTo(`"local/${node.unique.name}" # here`)), "error: is outside the task's directory"},
		{"same path", inTask(templateTo(`"local/2"`) + templateTo(`"local/${NOMAD_ALLOC_INDEX}" # here`)), "error: local/2 is also written"},
		{
			"same shared path", inGroup(taskBlock("a", templateTo(`"../alloc/${NOMAD_ALLOC_INDEX}"`)) + taskBlock("b", templateTo(`"../alloc/${NOMAD_ALLOC_INDEX * 1}" # here`))),
			"error: ../alloc/2 is also written",
		},
		{"DNS name", inCertificate(`dns_names = ["${node.unique.name}"] # here`), "error: is not a host name"},
		{"IP address", inCertificate(`ip_addresses = [NOMAD_JOB_NAME] # here`), `error: "shop" is not an IPv4`},
		{"arithmetic", inTask(`user = NOMAD_JOB_NAME + 1 # here`), "error: Invalid operand"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, diags := mustLoadTask(t, c.src).Resolve(Instance{Index: 2, Node: "../../x"})
			mustReport(t, c.src, diags, c.want)
		})
	}
}

func TestPathsAreRelativeToTheTaskDirectory(t *testing.T) {
	src := `locals { files = { a = { path = "${NOMAD_ALLOC_DIR}/${NOMAD_TASK_NAME}", perms = 600 } } }` + "\n"
	body := block(`dynamic "template"`, "for_each = local.files",
		block("content", `source = "${NOMAD_TASK_DIR}/${NOMAD_ALLOC_INDEX}.tpl"`, "destination = template.value.path", "perms = template.value.perms"))
	task := mustLoadTask(t, src+inGroup(taskBlock("a", body)+taskBlock("b", body)))
	must.Eq(t, "../alloc/a", task.Templates[0].Destination)
	resolved := mustResolve(t, task, testInstance).Templates[0]
	must.Eq(t, "../alloc/a", resolved.Destination)
	must.Eq(t, "local/2.tpl", resolved.Source)
	must.Eq(t, 0o600, resolved.Perms)
}

func TestEnviron(t *testing.T) {
	task := mustLoadTask(t, inGroup(twoPorts+taskBlock("app", block("meta", "my-key = 1")+block("env", `NOMAD_DC = "own"`, `A = "env"`))))
	in := testInstance
	in.Env = map[string]string{"A": "instance"}
	env := mustResolve(t, task, in).Environ()
	for name, want := range map[string]string{
		"NOMAD_TASK_DIR": "/data/app/local", "NOMAD_SECRETS_DIR": "/data/app/secrets", "NOMAD_ALLOC_DIR": "/data/alloc",
		"NOMAD_ALLOC_ID": "0123456789ab", "NOMAD_SHORT_ALLOC_ID": "01234567", "NOMAD_ALLOC_INDEX": "2", "NOMAD_ALLOC_NAME": "shop.web[2]",
		"NOMAD_JOB_ID": "shop", "NOMAD_GROUP_NAME": "web", "NOMAD_TASK_NAME": "app", "NOMAD_NAMESPACE": "default",
		"NOMAD_PORT_http": "80", "NOMAD_HOST_PORT_http": "20001", "NOMAD_ADDR_http": "127.0.0.1:20001", "NOMAD_PORT_admin_ui": "20002",
		"NOMAD_META_my_key": "1", "NOMAD_META_MY_KEY": "1", "NOMAD_DC": "own", "A": "instance",
	} {
		must.Eq(t, want, env[name], must.Sprint(name))
	}
}

func TestResolveIsSafeForConcurrentUse(t *testing.T) {
	task := mustLoadTask(t, `locals { all = [{ n = NOMAD_ALLOC_INDEX }] }`+"\n"+inTask(
		block("env", `N = join("", local.all[*].n)`)))
	got := make([]string, 50)
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() {
			resolved, _ := task.Resolve(Instance{Index: i})
			got[i] = resolved.Environ()["N"]
		})
	}
	wg.Wait()
	for i, n := range got {
		must.Eq(t, strconv.Itoa(i), n)
	}
}

func TestUUIDsLastWhileTheJobIsTheSame(t *testing.T) {
	src := `variable "v" { default = 1 }` + "\n" + inTask(block("env", `A = "${uuidv4()} ${NOMAD_TASK_NAME}"`, "B = uuidv4()", `C = length(distinct([for i in [1, 2] : uuidv4()]))`))
	env := func(src string, vars ...string) map[string]string {
		task := mustLoad(t, src, Options{Vars: vars}).Groups[0].Tasks[0]
		resolved := mustResolve(t, task, testInstance).Env
		must.Eq(t, task.Env["A"][:36], resolved["A"][:36])
		return resolved
	}
	first := env(src)
	must.Eq(t, first, env(src))
	must.Eq(t, '4', first["B"][14])
	must.NotEq(t, first["A"][:36], first["B"])
	must.Eq(t, "2", first["C"])
	must.NotEq(t, first["B"], env(src, "v=2")["B"])
	must.NotEq(t, first["B"], env(src + "# edited")["B"])
}

func TestFilesAreReadOnceFromBesideTheJob(t *testing.T) {
	dir := t.TempDir()
	data := writeFile(t, dir, "a.txt", "one")
	path := writeFile(t, dir, "job.hcl", inTask(block("env", `A = "${file("a.txt")} ${fileexists("a.txt")} ${join(",", fileset(".", "*.txt"))} ${NOMAD_TASK_NAME}"`)))
	load := func() *Job {
		set, diags := Load([]string{path}, Options{})
		must.SliceEmpty(t, diags)
		return set.Jobs[0]
	}
	job := load()
	must.Eq(t, dir, job.Dir)
	must.Eq(t, job.Digest, load().Digest)
	writeFile(t, dir, "a.txt", "two")
	must.NotEq(t, job.Digest, load().Digest)
	must.NoError(t, os.Remove(data))
	must.Eq(t, "one true a.txt app", mustResolve(t, job.Groups[0].Tasks[0], testInstance).Env["A"])
}

func TestFunctions(t *testing.T) {
	for expr, want := range map[string]string{
		`format("%03d-%s", 7, "a")`:                          "007-a",
		`join(",", formatlist("%s!", split(" ", "a b")))`:    "a!,b!",
		`jsonencode(convert(["1"], list(number)))`:           "[1]",
		`try(jsondecode("{\"a\":1}").b, "none")`:             "none",
		`yamldecode("a: &x [1]\nb: *x").b[0]`:                "1",
		`length(setproduct(range(3), ["a", "b"]))`:           "6",
		`regex_replace(replace("a-b", "-", "_"), "b$", "c")`: "a_c",
		`cidrhost("10.0.0.0/8", 2)`:                          "10.0.0.2",
		`"%{for k, v in {a = 1, b = 2}}${k}${v}%{endfor}"`:   "a1b2",
		`indent(2, "a\nb")`:                                  "a\n  b",
		`var["v"] + length(keys(var))`:                       "2",
		`true ? -var.v : 0`:                                  "-1",
	} {
		must.Eq(t, want, mustLoadTask(t, "variables { v = 1 }\n"+inTask(block("env", "V = "+expr))).Env["V"], must.Sprint(expr))
	}
}

func BenchmarkResolve(b *testing.B) {
	task := mustLoadTask(b, manyTasks(1))
	b.ReportAllocs()
	for b.Loop() {
		resolved, _ := task.Resolve(testInstance)
		resolved.Environ()
	}
}

// BenchmarkLoad gives a time for each task, which should not grow with their number.
func BenchmarkLoad(b *testing.B) {
	for _, n := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprintf("tasks=%d", n), func(b *testing.B) {
			src := manyTasks(n)
			for b.Loop() {
				mustLoad(b, src, Options{})
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/task")
		})
	}
}

func manyTasks(n int) string {
	var tasks []byte
	for i := range n {
		tasks = append(tasks, taskBlock(fmt.Sprint("t", i), "depends_on = [\"base\"]\n"+
			block("config", `command = "serve"`, `args = ["${NOMAD_TASK_DIR}/conf", "${NOMAD_PORT_http}"]`)+
			block("identity", "file = true")+block(`certificate "tls"`, `dns_names = ["localhost"]`)+templateTo(`"${NOMAD_SECRETS_DIR}/conf"`))...)
	}
	return inGroup(twoPorts + string(tasks) + taskBlock("base", ""))
}

func TestVariablesAgreeWithInterpolation(t *testing.T) {
	names := slices.AppendSeq([]string{"PATH", "OWN", "NOMAD_ALLOC_ID", "NOMAD_ADDR_admin-ui", "NOMAD_PORT_admin_ui", "NOMAD_META_my-key"}, maps.Keys(hostFacts))
	for _, name := range names {
		src := inGroup(twoPorts + taskBlock("app", block("meta", "my-key = 1")+block("env", `OWN = "own"`, `V = "${`+name+`}"`)))
		task := mustResolve(t, mustLoad(t, src, Options{Environ: []string{"PATH=/bin"}}).Groups[0].Tasks[0], testInstance)
		must.Eq(t, task.Env["V"], task.Variables()[name], must.Sprint(name))
	}
}
