package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// canaryJob takes a secret from each source along each way that a job can send it,
// and has each thing fail that can quote one.
func canaryJob(user string) string {
	const secrets = `{{ (nomadVar "app").pw }} {{ (secret "secret/app/a").Data.data.v }} ${var.pw}`
	template := func(destination, data, more string) string {
		return fmt.Sprintf("template {\n destination = %q\n data = <<EOT\n%s\nEOT\n%s\n}\n", destination, data, more)
	}
	noop := `change_mode = "noop"`
	env := template("secrets/env", `PW={{ (nomadVar "app").pw }}`, "env = true\n"+noop)
	task := func(name, command, blocks string) string {
		return fmt.Sprintf("task %q {\n driver = \"raw_exec\"\n user = %q\n config {\n%s\n}\n%s\n}\n", name, user, command, vaultBlock+blocks)
	}
	const sleep = `command = "/bin/sh"` + "\n" + `args = ["-c", "while :; do sleep 5; done", "${PW}", var.pw]`
	return `variable "pw" {
  type      = string
  sensitive = true
}
` + oneGroup("", task("t", sleep, env+"env { GIVEN = var.pw }\nmeta { m = var.pw }\ncertificate \"c\" {}\n"+
		template("local/conf", secrets, noop)+template("../alloc/conf", secrets, noop)+
		template("secrets/conf", secrets, "change_mode = \"script\"\nchange_script {\n command = \"/bin/sh\"\n args = [\"-c\", \"cat secrets/conf; exit 1\"]\n}"))+
		task("command", `command = "/no/${PW}"`, env)+
		task("option", `command = "/no/${var.pw}"`, "")+
		task("render", `command = "/bin/true"`, template("secrets/n", `{{ (nomadVar "app").pw | parseInt }}`, noop))+
		task("verify", `command = "/bin/true"`, template("secrets/v", secrets, noop+"\nverify {\n command = \"/bin/sh\"\n args = [\"-c\", \"cat $0; exit 1\"]\n}")))
}

func TestSecretIsInNoOutputAndNoFileThatTheJobDidNotName(t *testing.T) {
	t.Parallel()
	const canary, stranger = "CANARY", 54321
	var user string
	if os.Geteuid() == 0 {
		user = "daemon"
	}
	v := newVaultSite(t, nil)
	v.env = append(v.env, `NOMAD_VAR_pw=CANARY-"job"\`)
	v.put("app/a", `CANARY-"vault"\`)
	v.do("var", "put", "app", `pw=CANARY-"variable"\`)
	v.write("job.hcl", canaryJob(user))
	r := v.run("--log-level", "trace")
	v.awaitState(vaultTask, api.Running)
	v.do("var", "put", "app", `pw=CANARY-"changed"\`)
	for _, address := range []string{vaultTask, "j/g.0/command", "j/g.0/option", "j/g.0/render/template.secrets/n", "j/g.0/verify/template.secrets/v"} {
		v.await(address, "has an error", func(r api.Resource) bool { return r.Error != "" })
	}

	outputs := map[string]string{"metrics": vaultGet("http://" + v.listen + "/metrics"), "run": r.output()}
	v.env = append(v.env, `NOMAD_VAR_pw=CANARY-"next"\`)
	for _, command := range []string{
		"status", "status --json", "events", "events --json", "var list", "logs t", "validate job.hcl", "validate --format json job.hcl",
		"plan job.hcl", "plan --json job.hcl", "plan --until 2h job.hcl", "graph job.hcl", "render job.hcl",
	} {
		outputs[command], _ = v.try(strings.Fields(command)...)
	}
	for name, output := range outputs {
		must.StrNotContainsFold(t, output, canary, must.Sprint("in the output of ", name))
	}

	var holders []string
	must.NoError(t, filepath.WalkDir(v.dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() || !strings.Contains(v.read(path), canary) {
			return nil // a temporary file may have gone
		}
		if !strings.Contains(path, "/secrets/") {
			holders = append(holders, strings.TrimPrefix(path, v.path(".reconcile/alloc/j/g.0")+"/"))
		}
		if user != "" {
			cat := exec.Command("cat", path)
			cat.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stranger, Gid: stranger}}
			output, _ := cat.Output()
			must.SliceEmpty(t, output, must.Sprint("another user reads ", path))
		}
		return nil
	}))
	must.Eq(t, []string{"alloc/conf", "t/local/conf"}, holders)
}
