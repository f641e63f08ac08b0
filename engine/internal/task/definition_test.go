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

// defineIn returns the first instance of the task "t" in a job with the given body.
func defineIn(t *testing.T, body string) (def *Definition) {
	t.Helper()
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader("job \"j\" {\n" + body + "\n}")})
	must.False(t, diags.HasErrors(), must.Sprint(diags))
	job := set.Jobs[0]
	var defs []*Definition
	for _, spec := range job.Groups[0].Tasks {
		task := &resource.Task{Address: "j/g.0/" + loop.Address(spec.Name), Job: job, Group: job.Groups[0], Instance: jobspec.Instance{
			AllocID: "0a1b2c3d-0000-4000-8000-000000000000", Node: "n", Ports: map[string]int{"http": 20001, "admin": 9000},
			TaskDir: "/local", SecretsDir: "/secrets", AllocDir: "/alloc",
		}}
		task.Spec, diags = spec.Resolve(task.Instance)
		must.SliceEmpty(t, diags)
		d := &Definition{Task: task, Schema: testSchema}
		d.Config, diags = task.Spec.Config(testSchema)
		must.SliceEmpty(t, diags)
		if defs = append(defs, d); spec.Name == "t" {
			def = d
		}
	}
	Arrange(defs)
	return def
}

// define is defineIn for the body of a group, and with inputs that set variables.
func define(t *testing.T, group string, inEnv ...string) *Definition {
	def := defineIn(t, "group \"g\" {\n"+group+"\n}")
	for _, name := range inEnv {
		def.Inputs = append(def.Inputs, resource.Input{Spec: loop.Spec{Address: def.Task.Address + "/" + loop.Address(name)}, InEnv: true})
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
