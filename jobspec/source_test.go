package jobspec

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

const sourceJob = `variable "flag" {}
variable "env" {}
variable "file" {}
job "j" {
  task "t" {
    driver = "d"
    certificate "c" { signer = "elsewhere" }
    env {
      GIVEN = "${var.flag} ${var.env} ${var.file} ${TZ}"
      DISK  = "${file("a.txt")} ${fileexists("a.txt")} ${join(",", fileset(".", "*.txt"))} ${length(fileset(".", "*.none"))}"
      MINE  = file("${NOMAD_ALLOC_INDEX}.txt")
      UUID  = uuidv4()
    }
  }
}`

// loadSourceJob returns sourceJob, resolved once, from files that are then deleted.
func loadSourceJob(t testing.TB, environ ...string) *Job {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"j.hcl": sourceJob, "a.txt": "a", "0.txt": "zero", "vars": `file = "3"`,
		"k.hcl": "variable \"other\" {}\njob \"k\" {\nsigner \"elsewhere\" { ttl = \"1000h\" }\n}",
	} {
		must.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	set, diags := Load([]string{dir}, Options{
		Vars: []string{"flag=1", "other=x"}, VarFiles: []string{filepath.Join(dir, "vars")}, Environ: append(environ, "NOMAD_VAR_env=2", "TZ=UTC"),
	})
	must.False(t, diags.HasErrors(), must.Sprint(diags))
	set, _ = set.WithSecret([]byte("secret"))
	envOfSourceJob(t, set.Jobs[0])
	must.NoError(t, os.RemoveAll(dir))
	return set.Jobs[0]
}

func envOfSourceJob(t testing.TB, job *Job) map[string]string {
	t.Helper()
	resolved, diags := job.Groups[0].Tasks[0].Resolve(Instance{})
	must.SliceEmpty(t, diags)
	return resolved.Env
}

func TestSourceYieldsTheSameJobWithoutItsFiles(t *testing.T) {
	job := loadSourceJob(t)
	restored, err := Restore(job.Source.Encode())
	must.NoError(t, err)
	must.Len(t, 1, restored)
	env := envOfSourceJob(t, restored[0])
	must.Eq(t, envOfSourceJob(t, job), env)
	must.Eq(t, "1 2 3 UTC|a true 0.txt,a.txt 0|zero", env["GIVEN"]+"|"+env["DISK"]+"|"+env["MINE"])
	must.Eq(t, job.Dir, restored[0].Dir)
	must.Eq(t, "elsewhere 1000h0m0s", restored[0].Signers[0].Name+" "+restored[0].Signers[0].TTL.String())
}

func TestSourceKeepsOnlyTheEnvironmentThatTheFileCanSee(t *testing.T) {
	source := loadSourceJob(t, "VAULT_TOKEN=x", "NOMAD_VAR_other=x").Source
	with := source.Encode()
	source.set.origin.opts.Environ = source.set.origin.opts.Environ[2:]
	must.Eq(t, with, source.Encode())
}

func FuzzRestore(f *testing.F) {
	f.Add(loadSourceJob(f).Source.Encode())
	f.Add([]byte(`{"answers":{"k":null}}`))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if jobs, err := Restore(encoded); err != nil {
			must.SliceEmpty(t, jobs)
		}
	})
}
