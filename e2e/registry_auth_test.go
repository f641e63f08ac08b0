package e2e

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

const (
	registryTask   = "j/g.0/t"
	registryAuth   = registryTask + "/registry_auth.pull"
	registryConfig = "secrets/pull/config.json"
)

// registryAuthBlock returns a registry_auth block for the user "robot".
func registryAuthBlock(name, registry, attributes string) string {
	return fmt.Sprintf("registry_auth %q {\n  registries = [%q]\n  username = \"robot\"\n%s\n}\n", name, registry, attributes)
}

// registryLogin returns USER:PASSWORD as the task's config.json has it for r.test.
func (s *site) registryLogin() string {
	s.t.Helper()
	text := s.read(s.taskPath(registryTask, registryConfig))
	if text == "" {
		return ""
	}
	var config struct {
		Auths map[string]struct{ Auth []byte }
	}
	must.NoError(s.t, json.Unmarshal([]byte(text), &config))
	return string(config.Auths["r.test"].Auth)
}

func (s *site) awaitRegistryLogin(want string) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("config.json logs in as %q", want), func() bool { return s.registryLogin() == want })
}

func TestRegistryAuthLetsSkopeoIntoARealRegistry(t *testing.T) {
	t.Parallel()
	const password = `pass:word "with" \ symbols`
	skopeo := servers.Require(t, "skopeo")
	registry := servers.StartRegistry(t, "robot", password)
	s := newSite(t)
	var layer bytes.Buffer
	must.NoError(t, tar.NewWriter(&layer).Close())
	s.write("layer.tar", layer.String())
	push := func() (string, error) {
		cmd := exec.Command(skopeo, "--insecure-policy", "copy", "--dest-tls-verify=false",
			"--authfile", s.taskPath(registryTask, registryConfig), "tarball:"+s.path("layer.tar"), "docker://"+registry+"/app:1")
		cmd.Env = []string{"HOME=" + s.dir}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}

	s.write("token", "wrong\n")
	s.write("job.hcl", oneGroup("", witness("t", registryAuthBlock("pull", registry, "token_file = \"token\"\nchange_mode = \"signal\""))))
	s.start("run", "job.hcl")
	s.awaitNote(registryTask, "start", "")
	output, err := push()
	must.Error(t, err)
	must.StrContains(t, output, "authentication required")

	s.write("token", password+"\n")
	s.awaitNote(registryTask, "HUP", "")
	output, err = push()
	must.NoError(t, err, must.Sprint(output))
	info, err := os.Stat(s.taskPath(registryTask, registryConfig))
	must.NoError(t, err)
	must.Eq(t, 0o600, info.Mode().Perm())
}

func TestRegistryAuthExistsOnlyWhileItsTokenDoes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", registryAuthBlock("pull", "r.test", "token_file = \"token\"\nchange_mode = \"signal\""))))
	pendingOn := func(what string) {
		t.Helper()
		s.await(registryAuth, "waits for "+what, func(r api.Resource) bool {
			return r.State == api.Pending && strings.Join(r.WaitingFor, "") == what
		})
		must.FileNotExists(t, s.taskPath(registryTask, registryConfig))
	}
	r := s.start("run", "job.hcl")
	pendingOn("token file token (absent)")
	s.write("token", " \n")
	pendingOn("token file token (empty)")
	must.SliceEmpty(t, s.journal(registryTask, ""))

	r.kill()
	s.write("token", "one")
	r = s.start("run", "job.hcl")
	s.awaitNote(registryTask, "start", "")
	must.Eq(t, "robot:one", s.registryLogin())

	must.NoError(t, os.Remove(s.path("token")))
	pendingOn("token file token (absent)")
	s.write("token", "two")
	must.Eq(t, 1, s.awaitNote(registryTask, "HUP", ""))
	must.Eq(t, "robot:two", s.registryLogin())

	// A missing file is put back from the store, but not if its token went with it.
	must.NoError(t, os.Remove(s.taskPath(registryTask, registryConfig)))
	s.awaitRegistryLogin("robot:two")
	r.kill()
	must.NoError(t, os.Remove(s.path("token")))
	must.NoError(t, os.Remove(s.taskPath(registryTask, registryConfig)))
	r = s.start("run", "job.hcl")
	pendingOn("token file token (absent)")
	must.Eq(t, 0, r.count("put back"))
	must.Len(t, 1, s.journal(registryTask, "start"))
	must.Eq(t, api.Running, s.awaitState(registryTask, api.Running).State)
}

func TestRegistryAuthRetriesAFailedWriteWithTheSameToken(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", "identity {\n name = \"pull\"\n aud = [\"r.test\"]\n file = true\n}\n"+
		registryAuthBlock("pull", "r.test", "identity = \"pull\"\nchange_mode = \"signal\""))))
	r := s.start("run", "job.hcl")
	s.awaitNote(registryTask, "start", "")
	jwt := func() string { return s.read(s.taskPath(registryTask, "secrets/nomad_pull.jwt")) }
	old := jwt()
	must.Eq(t, "robot:"+old, s.registryLogin())

	folder := filepath.Dir(s.taskPath(registryTask, registryConfig))
	lock, unlock := exec.Command("chmod", "a-w", folder), []string{"chmod", "u+w", folder}
	if os.Geteuid() == 0 { // whom no mode stops
		lock, unlock = exec.Command("chattr", "+i", folder), []string{"chattr", "-i", folder}
	}
	if output, err := lock.CombinedOutput(); err != nil {
		t.Skipf("a folder cannot be made unwritable here: %v %s", err, output)
	}
	t.Cleanup(func() { _ = exec.Command(unlock[0], unlock[1:]...).Run() })
	s.do("rotate", "identity.pull")
	s.awaitState(registryAuth, api.Stale)
	must.Eq(t, "robot:"+old, s.registryLogin())
	must.SliceEmpty(t, s.journal(registryTask, "HUP"))

	must.NoError(t, exec.Command(unlock[0], unlock[1:]...).Run())
	must.Eq(t, 1, s.awaitNote(registryTask, "HUP", ""))
	must.Eq(t, "robot:"+jwt(), s.registryLogin())
	must.Eq(t, 1, r.count("renewed g/t/identity.pull:"))
}

func TestRegistryAuthFromVaultOutlastsAnOutageButNotADeletion(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/pull", "one")
	v.job(vaultBlock, registryAuthBlock("pull", "r.test", "vault_secret {\n path = \"secret/app/pull\"\n field = \"v\"\n}"))
	r := v.run("--secret-refresh", "200ms")
	v.started(1)
	must.Eq(t, "robot:one", v.registryLogin())

	v.proxy.set(vaultUnavailable)
	r.kill()
	v.run("--secret-refresh", "200ms")
	v.awaitState(registryAuth, api.Stale)
	must.Eq(t, "robot:one", v.registryLogin())

	v.vault.Delete("secret/data/app/pull")
	v.proxy.set(vaultUp)
	v.awaitRegistryLogin("")
	v.put("app/pull", "two")
	v.awaitRegistryLogin("robot:two")
}

// The loop has 32 workers, so if a pending resource held one the other task would never run.
func TestRegistryAuthPendingAThousandTimesHoldsUpNoOtherTask(t *testing.T) {
	t.Parallel()
	const many, unrelated = 1000, "j/g.0/unrelated"
	s := newSite(t)
	var blocks strings.Builder
	for i := range many {
		blocks.WriteString(registryAuthBlock(fmt.Sprint("pull", i), "r.test", fmt.Sprintf("token_file = \"tokens/%d\"", i)))
	}
	s.write("input", "1")
	s.write("job.hcl", oneGroup("", witness("t", blocks.String())+witness("unrelated", s.valueFrom("input", `change_mode = "signal"`))))
	s.start("run", "job.hcl")
	s.awaitNote(unrelated, "start", "1")

	idle := func() (n int) {
		for _, r := range s.status() {
			if r.Kind == "registry_auth" && r.State == api.Pending && len(r.WaitingFor) == 1 && r.NextAt.IsZero() {
				n++
			}
		}
		return n
	}
	s.eventually("all are pending, and none polls", func() bool { return idle() == many })
	s.write("input", "2")
	s.awaitNote(unrelated, "HUP", "2")
	s.write("tokens/7", "token")
	s.awaitState(registryTask+"/registry_auth.pull7", api.Ready)
	s.eventually("the others are pending still", func() bool { return idle() == many-1 })
	must.SliceEmpty(t, s.journal(registryTask, ""))
}
