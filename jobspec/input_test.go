package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

// sample is an input block that no other file knows of.
type sample struct {
	Name, Text, Destination string
	Change                  ChangeMode
}

var sampleSchema = &blockSchema{label: labelRequired, args: "text destination variable:name signers:names", public: "destination", changeMode: true}

func init() {
	registerInput(inputBlock[sample]{name: "sample", schema: sampleSchema, repeats: true, inherited: true, decode: (*decoder).sample})
}

func (d *decoder) sample(n *node) *sample {
	if n.has("variable") {
		d.setsVariable(n, n.word("variable", ""), ruleVariableSetTwice)
	}
	d.usesSigners(n, "signers")
	return &sample{n.label(), d.text(n, "text", forInputs), d.destination(n, "destination", "local/"+n.label()), d.changeMode(n)}
}

func TestRegisteredBlockIsDecodedForEachInstance(t *testing.T) {
	src := sensitiveVariable + inTask(block(`sample "b"`, `text = "${NOMAD_ALLOC_INDEX}"`, `change_mode = "restart"`)+block(`sample "a"`)+block("env", "A = var.pw"))
	task := mustLoad(t, src, Options{Vars: []string{"pw=a"}}).Groups[0].Tasks[0]
	resolved := mustResolve(t, task, testInstance)
	want := []*sample{{"b", "2", "local/b", ChangeMode{Mode: ModeRestart}}, {Name: "a", Destination: "local/a"}}
	must.Eq(t, want, Blocks[sample](resolved), withoutRanges)
	must.Eq(t, want, Blocks[sample](resolved.Masked()), withoutRanges)
	must.Eq(t, "${NOMAD_ALLOC_INDEX}", Blocks[sample](task)[0].Text)
}

func TestNearestInheritedBlocksHold(t *testing.T) {
	tasks := mustLoad(t, inGroup(block(`sample "group"`)+taskBlock("a", "")+taskBlock("b", block(`sample "own"`))), Options{}).Groups[0].Tasks
	must.Eq(t, []*sample{{Name: "group", Destination: "local/group"}}, Blocks[sample](tasks[0]))
	must.Eq(t, []*sample{{Name: "own", Destination: "local/own"}}, Blocks[sample](tasks[1]))
}

func TestRegisteredBlockIsCheckedAgainstTheOthers(t *testing.T) {
	const setsV = "sample \"a\" { variable = \"V\" }\n"
	runChecks(t, []check{
		{"name", inTask(setsV + `sample "a" {} # here`), "error: Duplicate sample"},
		{"path", inTask(setsV + templateTo(`"local/a" # here`)), "error: local/a is also written by the sample"},
		{"path of another task", inGroup(taskBlock("a", templateTo(`"../alloc/x"`)) + taskBlock("b", `sample "a" { destination = "../alloc/x" } # here`)), "error: is also written"},
		{"variable", inTask(setsV + `sample "b" { variable = "V" } # here`), "error: V is also set by the sample"},
		{"its variable in another input", inTask(setsV + `sample "b" { text = V } # here`), "warning: only in config and env"},
		{"run-time variable", inTask(`sample "a" { text = NOMAD_PORT_x } # here`), "warning: Unknown port"},
		{"signer", inTask(`sample "a" { signers = ["x"] } # here`), "error: Unknown signer"},
		{
			"sensitive path", block(`variable "a"`, "sensitive = true", `default = "x"`) + inTask(`sample "a" { destination = var.a } # here`),
			"error: Sensitive value in a name",
		},
	})
}

func TestBlocksAgreesWithTheFieldsOfAMaskedTask(t *testing.T) {
	src := sensitiveVariable + inTask(block("template", `data = "a${var.pw}"`, `destination = "x"`))
	task := mustLoad(t, src, Options{Vars: []string{"pw=b"}}).Groups[0].Tasks[0]
	masked := task.Masked()
	must.Eq(t, []string{"a" + Mask, "a" + Mask, "ab"}, []string{masked.Templates[0].Data, Blocks[Template](masked)[0].Data, Blocks[Template](task)[0].Data})
}
