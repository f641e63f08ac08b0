//go:build amd64 || arm64 || riscv64

package exec

import (
	"encoding/json"
	"os"
	osexec "os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
)

// serveWithoutMounts becomes a driver that may make no namespace, as in most containers.
func serveWithoutMounts() error {
	runtime.LockOSThread()
	program, err := bpf.Assemble(append(refuse(unix.EPERM, is(callNumber, unix.SYS_UNSHARE)), bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}))
	if err != nil {
		return err
	}
	filter := &unix.SockFprog{Len: uint16(len(program)), Filter: (*unix.SockFilter)(unsafe.Pointer(&program[0]))}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(filter))); errno != 0 {
		return errno
	}
	return syscall.Exec(os.Args[0], []string{os.Args[0], "serve"}, os.Environ())
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (w *world) awaitWarning(text string) {
	w.t.Helper()
	must.Wait(w.t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond), wait.BoolFunc(func() bool {
		w.log.mu.Lock()
		defer w.log.mu.Unlock()
		return strings.Contains(w.log.text.String(), text)
	})))
}

func newViewedWorld(t *testing.T, parent string) *world {
	unshare := []string{"--mount", "true"}
	if os.Geteuid() != 0 {
		unshare = append([]string{"--map-root-user"}, unshare...)
	}
	if output, err := osexec.Command("unshare", unshare...).CombinedOutput(); err != nil {
		t.Skipf("this host allows no mount namespace: %s", output)
	}
	abi, _ := landlockABI()
	return newWorldIn(t, parent, abi, "serve")
}

func (w *world) start(c config) (driver.Task, error) {
	task := w.task("", "", config{})
	task.Config, _ = json.Marshal(c) // it holds only strings
	_, err := w.client.Start(w.t.Context(), task)
	return task, err
}

func TestViewHasNomadsFolders(t *testing.T) {
	for _, parent := range []string{"/var/tmp", "/tmp"} {
		w := newViewedWorld(t, parent)
		onHost := "/dev/shm/" + w.root[len(parent)+1:]
		must.NoError(t, os.WriteFile(onHost, nil, 0o644))
		t.Cleanup(func() { must.NoError(t, os.Remove(onHost)) })

		w.can("", `set -e; cat /local/conf /secrets/token /alloc/shared /tmp/old $ROOT/data/task/local/conf ../alloc/shared
			for dir in /local /secrets /alloc /tmp /dev/shm; do echo new >$dir/new; done
			test "$(ls /dev/shm)" = new`, config{})
		for _, name := range []string{"task/local", "task/secrets", "alloc", "task/tmp"} {
			must.FileContains(t, w.path("data/"+name+"/new"), "new")
		}
		w.can("", `test -z "$(ls /dev/shm)" && ! cat $ROOT/data/key`, config{})
		w.cannot(engineUser, "mkdir /new", config{})
		must.DirNotExists(t, "/local")
		must.StrNotContains(t, string(read(t, "/proc/self/mountinfo")), w.root)
	}
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	must.NoError(t, err)
	return data
}

func TestViewIsThatOfScriptsAndCommands(t *testing.T) {
	w := newViewedWorld(t, "/var/tmp")
	w.mounts = []driver.Mount{{Source: w.path("srv"), Target: "/usr/share/reconcile-test/www", ReadOnly: true}}
	w.write("data/task/local/real", []byte("#!/bin/sh\necho $PWD >/dev/shm/note; exec sleep 600\n"))
	w.write("data/task/local/check", []byte("#!/bin/sh\nls /usr/share >/dev/null && cat /usr/share/reconcile-test/www/page \"$@\"\n"))
	must.NoError(t, os.Symlink("/local/real", w.path("data/task/local/app")))
	task, err := w.start(config{Command: "/local/app", WorkDir: "/alloc"})
	must.NoError(t, err)

	result, err := w.client.Script(t.Context(), task.ID,
		[]string{"sh", "-c", "until test -s /dev/shm/note; do sleep 0.01; done; cp /local/check /dev/shm"}, time.Minute)
	must.NoError(t, err)
	must.Eq(t, driver.ScriptResult{}, result)
	result, err = w.client.Script(t.Context(), task.ID, []string{"/dev/shm/check", "/dev/shm/note"}, time.Minute)
	must.NoError(t, err)
	must.Eq(t, "text\n/alloc\n", string(result.Output))

	var output strings.Builder
	_, err = w.client.Run(t.Context(), w.task("", "", config{}), driver.Command{Argv: []string{"/local/check", "/secrets/token"}, Stdout: &output})
	must.NoError(t, err)
	must.Eq(t, "text\ntext\n", output.String())
}

func TestViewHasVolumesAtAnyPath(t *testing.T) {
	w := newViewedWorld(t, "/var/tmp")
	for _, target := range []string{
		"/reconcile-test/a/b", "/mnt", "/var/lib/reconcile-test", "/etc/reconcile-test", "/var/run/reconcile-test",
		"/local/data/a", "/alloc/a", "/tmp", "/dev/shm/a", w.path("data/task/b"),
	} {
		w.mounts = []driver.Mount{{Source: w.path("out"), Target: target}, {Source: w.path("srv/page"), Target: target + "/page", ReadOnly: true}}
		w.can("", "set -e; cat /etc/passwd "+target+"/page; echo "+target+" >"+target+"/new; ! echo >"+target+"/page", config{})
		must.FileContains(t, w.path("out/new"), target)
		must.NoError(t, os.Remove(w.path("out/new")))
	}
	for _, dir := range []string{"/reconcile-test", "/var/lib/reconcile-test", "/etc/reconcile-test", "/run/reconcile-test"} {
		must.DirNotExists(t, dir)
	}

	w.mounts = []driver.Mount{{Source: w.path("srv"), Target: w.path("data/task/local/www"), ReadOnly: true}}
	w.can("", "cat local/www/page /local/www/page", config{})
	for _, script := range []string{"echo >local/www/page", "rm /local/www/page", "chmod 0 /local/www/page", "echo >$ROOT/srv/page"} {
		w.cannot(engineUser, script, config{})
	}
	must.Eq(t, "text\n", string(read(t, w.path("srv/page"))))
}

func TestViewRefusesUnsoundVolumes(t *testing.T) {
	w := newViewedWorld(t, "/var/tmp")
	must.NoError(t, os.Symlink(w.path("jobs"), w.path("data/task/local/planted")))
	for want, mounts := range map[string][]driver.Mount{
		"no such file":              {{Source: w.path("absent"), Target: "/data"}},
		"holds the data directory":  {{Source: w.root, Target: "/data"}},
		"that a task may have made": {{Source: w.path("out"), Target: "/local/planted/new"}},
		"only one is a folder":      {{Source: w.path("out"), Target: "/local/conf"}},
		"is read-only":              {{Source: w.path("srv"), Target: "/data", ReadOnly: true}, {Source: w.path("out"), Target: "/data/new"}},
	} {
		w.mounts = mounts
		_, err := w.start(config{Command: "true"})
		must.ErrorIs(t, err, driver.ErrFatal)
		must.ErrorContains(t, err, want)
	}
	must.DirNotExists(t, w.path("jobs/new"))
}

func TestViewKeepsWhatIsUnveiledBelowTmp(t *testing.T) {
	w := newViewedWorld(t, "/tmp")
	c := config{Unveil: []string{"r:" + w.path("srv"), "rwc:" + w.path("out"), "rw:" + w.path("in-tmp")}}
	w.can("", `cat /tmp/old $ROOT/srv/page && echo a >$ROOT/out/new && echo a >$ROOT/in-tmp && test ! -e $ROOT/jobs`, c)
	must.FileExists(t, w.path("out/new"))
	w.cannot("", `echo a >$ROOT/srv/page`, c)
	w.cannot("", `$ROOT/srv/page`, c)

	// No mount can say these, so /tmp stays the host's.
	w.can("", `cat $ROOT/srv/page && test ! -e /tmp/old && ! touch $ROOT/srv/new`, config{Unveil: []string{"rw:" + w.path("srv")}})
	w.can("", `echo a >$ROOT/in-tmp && ! cat $ROOT/in-tmp`, config{Unveil: []string{"w:" + w.path("in-tmp")}})
	must.NoError(t, unix.Mkfifo(w.path("fifo"), 0))
	must.NoError(t, os.Chmod(w.path("fifo"), 0o666))
	w.cannot("", `true 3<>$ROOT/fifo`, config{Unveil: []string{"r:" + w.path("fifo")}})
}

func TestViewKeepsTheLinkToTheSPIFFESocket(t *testing.T) {
	w := newViewedWorld(t, "/tmp")
	must.NoError(t, os.Chmod(w.listen("unix", w.path("data/task/secrets/spiffe.sock")), 0o777))
	must.NoError(t, os.Symlink(w.path("data/task/secrets/spiffe.sock"), w.path("srv/link")))
	w.env = []string{"SPIFFE_ENDPOINT_SOCKET=unix://" + w.path("srv/link")}
	w.can("", "test -e /tmp/old && ./tool dial unix $ROOT/srv/link", config{UnixSockets: true})
}

func (w *world) moveSecrets() {
	w.write("run/all/mine/secrets/token", []byte("moved\n"))
	w.write("run/all/other/secrets/token", nil)
	w.secrets = w.path("run/all/mine/secrets")
	must.NoError(w.t, os.RemoveAll(w.path("data/task/secrets")))
	must.NoError(w.t, os.Symlink(w.secrets, w.path("data/task/secrets")))
}

func TestViewShowsSecretsThatAreElsewhereAndNoOthers(t *testing.T) {
	w := newViewedWorld(t, "/var/tmp")
	w.moveSecrets()
	w.can("", `grep moved /secrets/token && grep moved secrets/token && test "$(ls $ROOT/run/all)" = mine`, config{Unveil: []string{"r:" + w.path("run")}})
	w.mounts = []driver.Mount{{Source: w.path("run"), Target: "/data"}}
	_, err := w.start(config{Command: "true"})
	must.ErrorContains(t, err, "holds the secrets of all tasks")
}

func TestViewKeepsTheFolderOfAllSecretsInPlace(t *testing.T) {
	w := newViewedWorld(t, "/var/tmp")
	w.write("run/given/all/mine/secrets/token", nil)
	w.secrets = w.path("run/given/all/mine/secrets")
	w.can(engineUser, `cd $ROOT/run && touch pid given/pid && ! mv given aside && ! mv given/all given/aside`,
		config{Unveil: []string{"rwc:" + w.path("run")}})
}

func TestViewKeepsSecretsBelowAVolumeThatALinkLeadsTo(t *testing.T) {
	w := newViewedWorld(t, "/var/tmp")
	w.moveSecrets()
	must.NoError(t, os.Symlink("run", w.path("var-run")))
	w.mounts = []driver.Mount{{Source: w.path("srv"), Target: w.path("var-run")}}
	w.can("", `cat $ROOT/var-run/page && grep moved secrets/token && test "$(ls $ROOT/run/all)" = mine`, config{})
}

func TestWithoutRootAUserNamespaceGivesTheView(t *testing.T) {
	if os.Geteuid() != 0 || testing.Short() {
		t.Skip("this runs the tests of the view again, for an engine that is not root")
	}
	w := newWorld(t)
	cmd := osexec.Command(w.path("data/task/tool"), "-test.v", "-test.run=^TestView(HasNomads|IsThat|HasVolumes)")
	cmd.Dir, cmd.SysProcAttr = w.root, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 4242, Gid: 4242}}
	output, err := cmd.CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))
	if strings.Contains(string(output), "--- SKIP") {
		t.Skip("this host allows no user namespace")
	}
}

func TestWithoutMountsATaskRunsAndIsToldWhatItLacks(t *testing.T) {
	w := newWorldIn(t, "/var/tmp", 1, "unmountable")
	w.can("", "cat local/conf && test ! -e /local", config{})
	w.awaitWarning("the task names /local, which needs a mount namespace")
	w.cannot("", "ls /tmp", config{})
	w.awaitWarning("may have looked for /local, /secrets, /alloc or /tmp")

	_, err := w.start(config{Command: "/secrets/run"})
	must.ErrorIs(t, err, driver.ErrFatal)
	must.ErrorContains(t, err, "write ${NOMAD_SECRETS_DIR}")

	w.moveSecrets()
	w.can("", "grep moved secrets/token", config{})
	_, err = w.start(config{Command: "true", Unveil: []string{"r:" + w.path("run")}})
	must.ErrorContains(t, err, "holds the secrets of all tasks")

	w.mounts = []driver.Mount{{Source: w.path("out"), Target: "/data"}}
	_, err = w.start(config{Command: "true"})
	must.ErrorIs(t, err, driver.ErrFatal)
	must.ErrorContains(t, err, "a volume needs a mount namespace")
}

func TestOnlyAWholePathIsAMention(t *testing.T) {
	for text, want := range map[string]bool{
		"/local": true, "--config=/local/a": true, `cat "/local/a"`: true, "PATH=/bin:/local": true,
		"/usr/local/bin": false, "http://localhost": false, "/locale": false, "local/a": false,
	} {
		must.Eq(t, want, mentions(text, "/local"), must.Sprint(text))
	}
}
