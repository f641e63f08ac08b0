package task

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/zclconf/go-cty/cty"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

var testSchema = jobspec.Schema{Type: cty.ObjectWithOptionalAttrs(map[string]cty.Type{
	"command": cty.String, "args": cty.List(cty.String), "weight": cty.Number, "labels": cty.Map(cty.String),
}, []string{"args", "weight", "labels"})}

// define returns the first instance of the one task of a group with the given body.
func define(t *testing.T, group string, inEnv ...string) *Definition {
	t.Helper()
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader("job \"j\" {\ngroup \"g\" {\n" + group + "\n}\n}")})
	must.False(t, diags.HasErrors(), must.Sprint(diags))
	job := set.Jobs[0]
	task := &resource.Task{Address: "j/g.0/t", Job: job, Group: job.Groups[0], Instance: jobspec.Instance{
		AllocID: "0a1b2c3d-0000-4000-8000-000000000000", Node: "n", Ports: map[string]int{"http": 20001, "admin": 9000},
		TaskDir: "/local", SecretsDir: "/secrets", AllocDir: "/alloc",
	}}
	task.Spec, diags = task.Group.Tasks[0].Resolve(task.Instance)
	must.SliceEmpty(t, diags)
	def := &Definition{Task: task, Schema: testSchema}
	def.Config, diags = task.Spec.Config(testSchema)
	must.SliceEmpty(t, diags)
	for _, name := range inEnv {
		def.Inputs = append(def.Inputs, resource.Input{Spec: loop.Spec{Address: loop.Address(string(task.Address) + "/" + name)}, InEnv: true})
	}
	return def
}

// Stores hold these digests. A build that computes another restarts the task on upgrade.
func TestLaunchDigestIsThatOfTheRelease(t *testing.T) {
	for name, c := range map[string]struct {
		group string
		inEnv []string
		want  string
	}{
		"bare": {
			group: `task "t" {
				driver = "raw_exec"
				config { command = "/bin/true" }
			}`,
			want: "ff0047b69e816a01fbe9aa662f75fdea117fb5c087af3275a87f46f8d34013cc",
		},
		"every part": {
			group: `meta { tier = "web" }
			network {
				port "http" { to = 80 }
				port "admin" { static = 9000 }
			}
			task "t" {
				driver = "exec"
				user   = "nobody"
				meta { owner = "ops" }
				env {
					URL  = "http://${NOMAD_ADDR_http}/<é>&"
					CONF = "${NOMAD_TASK_DIR}/app.conf"
				}
				config {
					command = "app"
					args    = ["--id", "${NOMAD_ALLOC_ID}", "${CONF}", "a \"b\" <c>"]
					weight  = 52428800
					labels  = { b = "2", a = "1" }
				}
			}`,
			inEnv: []string{"template.secrets/env", "identity.api"},
			want:  "796a306eac4b15f57709a72841af956a45a4c8304797642dcebc1e211800805f",
		},
	} {
		t.Run(name, func(t *testing.T) { must.Eq(t, c.want, define(t, c.group, c.inEnv...).digest()) })
	}
}
