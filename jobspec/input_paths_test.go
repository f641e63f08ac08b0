package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestWrittenPathsAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"outside", inTask(templateTo(`"local/../../x" # here`)), "error: is outside the task's directory"},
		{"beside alloc", inTask(templateTo(`"${NOMAD_ALLOC_DIR}/../allocx" # here`)), "error: is outside the task's directory"},
		{"absolute and outside", inTask(templateTo(`"/../etc/passwd" # here`)), "error: is outside the task's directory"},
		{"folder", inTask(templateTo(`"${NOMAD_SECRETS_DIR}" # here`)), "error: is a folder"},
		{"escaped variable", inTask(templateTo(`"$${NOMAD_TASK_DIR}/a" # here`)), "warning: becomes part of the path"},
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
