package jobspec

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestLaunchMustHaveJustWhatTheJobAsksFor(t *testing.T) {
	type meta = map[string]string
	p := &Parameterized{MetaRequired: []string{"a"}, MetaOptional: []string{"b"}, Payload: "required"}
	payload := []byte("x")
	must.NoError(t, p.Check(Launch{Meta: meta{"a": ""}, Payload: make([]byte, MaxPayloadBytes)}))
	for want, launch := range map[string]Launch{
		"needs the meta a":       {Meta: meta{"b": "1"}, Payload: payload},
		`no meta "c", only a, b`: {Meta: meta{"a": "1", "c": "1"}, Payload: payload},
		"needs a payload":        {Meta: meta{"a": "1"}},
		"not UTF-8 text":         {Meta: meta{"a": "\x00"}, Payload: payload},
		"larger than 64 KiB":     {Meta: meta{"a": strings.Repeat("x", maxMetaBytes), "b": "x"}, Payload: payload},
		"larger than 1 MiB":      {Meta: meta{"a": "1"}, Payload: make([]byte, MaxPayloadBytes+1)},
	} {
		must.ErrorContains(t, p.Check(launch), want)
	}
	var periodic *Parameterized
	must.ErrorContains(t, periodic.Check(Launch{Payload: payload}), "takes no payload")
	must.ErrorContains(t, periodic.Check(Launch{Meta: meta{"a": "1"}}), "takes no meta")
}

func parameterizedTask(t *testing.T, body string) *Task {
	t.Helper()
	return mustLoadTask(t, inJob(`type = "batch"
parameterized { meta_optional = ["a", "b", "c", "d"] }
meta = { a = "job", b = "job", c = "job" }
`+taskBlock("app", body)))
}

func launchWith(meta map[string]string) Instance {
	in := testInstance
	in.Launch = &Launch{ID: "dispatch-1-0a1b2c3d", Meta: meta}
	return in
}

func TestDispatchedMetaOverridesOnlyTheJobsAndStaysText(t *testing.T) {
	task := parameterizedTask(t, `meta { b = "task" }`+"\n"+`env { SEEN = "${NOMAD_META_a}" }`)
	env := mustResolve(t, task, launchWith(map[string]string{"a": "${NOMAD_ALLOC_ID}", "b": "given"})).Environ()
	for name, want := range map[string]string{
		"NOMAD_META_a": "${NOMAD_ALLOC_ID}", "SEEN": "${NOMAD_ALLOC_ID}", "NOMAD_META_b": "task", "NOMAD_META_c": "job", "NOMAD_META_d": "",
		"NOMAD_JOB_ID": "shop/dispatch-1-0a1b2c3d", "NOMAD_JOB_PARENT_ID": "shop",
	} {
		must.MapContainsKey(t, env, name)
		must.Eq(t, want, env[name], must.Sprint(name))
	}
}

func TestDispatchedMetaCannotBecomePartOfATemplate(t *testing.T) {
	task := parameterizedTask(t, block("template", `destination = "local/x"`, `data = "${NOMAD_META_a}"`))
	must.Eq(t, "eu-west/1", mustResolve(t, task, launchWith(map[string]string{"a": "eu-west/1"})).Templates[0].Data)
	_, diags := task.Resolve(launchWith(map[string]string{"a": `{{ key "x" }}`}))
	must.ErrorContains(t, diags, "could be read as part of the template")

	task = parameterizedTask(t, block("template", `destination = "local/x"`, `data = "${NOMAD_META_a}"`, `left_delimiter = "@@"`, `right_delimiter = "@@"`))
	mustResolve(t, task, launchWith(map[string]string{"a": "ada@example.test"}))
	_, diags = task.Resolve(launchWith(map[string]string{"a": "@@ timestamp @@"}))
	must.ErrorContains(t, diags, "could be read as part of the template")
}

func TestDispatchedMetaKeepsItsBytesOrIsRefused(t *testing.T) {
	const decomposed = "cafe\u0301.jpg"
	launch := launchWith(map[string]string{"a": decomposed})
	task := parameterizedTask(t, `env { FILE = "in/${NOMAD_META_a}" }`)
	must.Eq(t, "in/"+decomposed, mustResolve(t, task, launch).Environ()["FILE"])

	task = parameterizedTask(t, block("template", `destination = "local/${NOMAD_META_a}"`, `data = "x"`))
	_, diags := task.Resolve(launch)
	must.ErrorContains(t, diags, "only config and env can use it")
}
