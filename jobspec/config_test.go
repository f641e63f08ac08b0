package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
	"github.com/zclconf/go-cty/cty"
)

var testSchema = Schema{
	Type: cty.ObjectWithOptionalAttrs(map[string]cty.Type{
		"image":  cty.String,
		"args":   cty.List(cty.String),
		"init":   cty.Bool,
		"shares": cty.Number,
		"labels": cty.Map(cty.String),
		"auth":   cty.ObjectWithOptionalAttrs(map[string]cty.Type{"user": cty.String}, []string{"user"}),
		"mount":  cty.List(cty.Object(map[string]cty.Type{"target": cty.String})),
	}, []string{"args", "init", "shares", "labels", "auth", "mount"}),
	Unsupported: []string{"devices", "auth.helper"},
}

func inConfig(lines ...string) string {
	return inTask(block("config", append([]string{`image = "a"`}, lines...)...))
}

func TestConfigSpellingsGiveTheSameJSON(t *testing.T) {
	for want, spellings := range map[string][]string{
		`{"image":"a"}`:                     {"", "args = null", "auth = []"},
		`{"auth":{"user":"u"},"image":"a"}`: {`auth { user = "u" }`, `auth = { user = "u" }`, `auth = [{ user = "u" }]`},
		`{"image":"a","labels":{"a":"1","b":"<"}}`: {
			`labels = { b = "<", a = 1 }`, `labels = [{ a = 1 }, { b = "<" }]`, "labels { a = 1 }\nlabels { b = \"<\" }",
		},
		`{"image":"a","mount":[{"target":"x"}]}`: {`mount { target = "x" }`, `mount = { target = "x" }`, `mount = [{ target = "x" }]`},
		`{"image":"a","mount":[{"target":"x"},{"target":"y"},{"target":"z"}]}`: {
			block(`dynamic "mount"`, `for_each = ["x", "y", "z"]`, "content { target = mount.value }"),
		},
		`{"args":["1","true"],"image":"a","init":true,"shares":1.5}`: {
			"args = [1, true]\ninit = true\nshares = 1.5", "args = [\"1\", \"true\"]\ninit = \"true\"\nshares = \"1.50\"",
		},
	} {
		for _, spelling := range spellings {
			got, diags := mustLoadTask(t, inConfig(spelling)).Config(testSchema)
			must.SliceEmpty(t, diags)
			must.Eq(t, want, string(got))
		}
	}
}

func TestConfigIsChecked(t *testing.T) {
	for _, c := range []check{
		{"unknown", inConfig(`arsg = [] # here`), `error: The raw_exec driver has no option "arsg". Did you mean "args"?`},
		{"misspelt required", inTask(block("config", `imgae = "a" # here`)), `error: Did you mean "image"?`},
		{"unknown inside a value", inConfig("auth = [{", `usr = "u" # here`, "}]"), `error: no option "auth.usr". Did you mean "user"?`},
		{"unknown in config as a map", inTask("config = {\nimage = 1\nnit = true # here\n}"), `error: Did you mean "init"?`},
		{"missing", inTask("config {} # here"), `error: needs "image"`},
		{"no config", inGroup(`task "a" { driver = "x" } # here`), `error: needs "image"`},
		{"missing inside", inConfig("mount {} # here"), `error: needs "mount.target"`},
		{"type", inConfig(`init = "maybe" # here`), "error: init: a bool is required"},
		{"list", inConfig(`args = "-v" # here`), "error: args: a list is required, not a string"},
		{"element", inConfig("args = [", "1,", "[2], # here", "]"), "error: args: a string is required, not a list"},
		{"twice", inConfig("auth {}", "auth {} # here"), "error: auth can be given only once"},
		{"key twice", inConfig("labels { a = 1 }", "labels { a = 2 } # here"), "error: labels.a is already set"},
		{"unsupported", inConfig(`devices = [{}] # here`), "refusal: Driver option not supported: devices"},
		{"unsupported inside", inConfig(`auth { helper = "x" } # here`), "refusal: auth.helper"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, diags := mustLoadTask(t, c.src).Config(testSchema)
			mustReport(t, c.src, diags, c.want)
			must.Eq(t, diags.HasErrors(), got == nil)
		})
	}
}

func TestConfigWaitsForRuntimeValues(t *testing.T) {
	src := inConfig(`shares = "${NOMAD_ALLOC_INDEX}"`, `args = [NOMAD_TASK_DIR]`, `init = "${FLAG}" # here`)
	task := mustLoadTask(t, src)
	got, diags := task.Config(testSchema)
	must.SliceEmpty(t, diags)
	must.Eq(t, `{"args":["${NOMAD_TASK_DIR}"],"image":"a"}`, string(got))

	_, diags = mustResolve(t, task, testInstance).Config(testSchema)
	mustReport(t, src, diags, "error: init: a bool is required")

	in := testInstance
	in.Env = map[string]string{"FLAG": "false"}
	got, _ = mustResolve(t, task, in).Config(testSchema)
	must.Eq(t, `{"args":["/data/app/local"],"image":"a","init":false,"shares":2}`, string(got))
}
