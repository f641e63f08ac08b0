package jobspec

import (
	"fmt"
	"maps"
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
