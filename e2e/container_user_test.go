package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
)

func TestAContainersUserHasItsFilesAndNoUserOfTheHostDoes(t *testing.T) {
	t.Parallel()
	podman := servers.StartPodman(t)
	podman.AddImage(t, "localhost/named:1", "USER app")
	podman.AddImage(t, "localhost/numbered:1", "USER 60010")
	s := newSite(t)
	s.env = []string{"DOCKER_HOST=" + podman.Host}

	const script = `trap exit TERM; while :; do
  { id -u; cat /local/a/value /secrets/value /alloc/$NOMAD_TASK_NAME; stat -Lc %a /secrets/c/tls.key; sed -n 2p /secrets/c/tls.key; } >/data/next 2>&1
  mv /data/next /data/seen; touch /alloc/data/$NOMAD_TASK_NAME || exit; sleep 0.1
done`
	var job strings.Builder
	tasks := map[string][2]string{
		"named": {"localhost/named:1", ""}, "numbered": {"localhost/numbered:1", ""}, "asked": {servers.PodmanImage, `user = "app"`},
	}
	for name, task := range tasks {
		fmt.Fprintf(&job, "task %q {\ndriver = \"docker\"\n%s\nconfig {\nimage = %q\nnetwork_mode = \"host\"\ncommand = \"sh\"\nargs = [\"-c\", %q]\nvolumes = [\"local/data:/data\"]\n}\n",
			name, task[1], task[0], script)
		for _, destination := range []string{"local/a/value", "secrets/value", "../alloc/" + name} {
			fmt.Fprintf(&job, "template {\ndata = %q\ndestination = %q\nchange_mode = \"noop\"\n}\n", "{{ with nomadVar \"app\" }}{{ .pw }}{{ end }}\n", destination)
		}
		job.WriteString("certificate \"c\" {\nchange_mode = \"noop\"\n}\n}\n")
	}
	s.write("job.hcl", oneGroup("", job.String()))
	s.do("var", "put", "app", "pw=first")
	r := s.start("run", "job.hcl")

	address := func(name string) string { return strings.TrimSuffix(theTask, "t") + name }
	keys := map[string]string{}
	expect := func(value string) {
		for name := range tasks {
			path := func(rel string) string { return s.taskPath(address(name), rel) }
			s.eventually(name+" reads "+value, func() bool {
				_, key, ok := strings.Cut(s.read(path("local/data/seen")), "60010\n"+strings.Repeat(value+"\n", 3)+"600\n")
				if ok = ok && key != keys[name] && strings.Contains(s.read(path("secrets/c/tls.key")), key); ok {
					keys[name] = key
				}
				return ok
			})
			for _, rel := range []string{"local/a/value", "local/data/seen", "secrets/value", "secrets/c/tls.key", "../alloc/" + name} {
				cat := exec.Command("cat", path(rel))
				cat.Env, cat.SysProcAttr = []string{}, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 60010, Gid: 60020}}
				out, _ := cat.CombinedOutput()
				must.StrContains(t, string(out), "Permission denied")
			}
		}
	}
	expect("first")
	s.do("var", "put", "app", "pw=second")
	for name := range tasks {
		s.do("rotate", address(name)+"/certificate.c")
	}
	expect("second")
	must.Zero(t, r.count("put back"))
	must.Zero(t, r.count("exited"))
	must.Eq(t, 0, r.interrupt())
}
