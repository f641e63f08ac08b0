//go:build amd64 || arm64 || riscv64

package exec

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	osexec "os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/drivertest"
	"github.com/reconcile/reconcile/plugins/driver/process"
	"github.com/reconcile/reconcile/plugins/host"
)

// The test binary is also the driver, and a tool for what a shell cannot try.
func TestMain(m *testing.M) {
	var err error
	switch os.Args[min(1, len(os.Args)-1)] {
	case "serve":
		if len(os.Args) > 2 {
			abi, _ := strconv.Atoi(os.Args[2])
			landlockABI = func() (int, unix.Errno) { return abi, 0 }
		}
		err = driver.Serve(Plugin())
	case "unmountable":
		err = serveWithoutMounts()
	case "dial":
		_, err = net.Dial(os.Args[2], os.Args[3])
	case "signal": // through a pidfd
		pid, _ := strconv.Atoi(os.Args[2])
		var fd int
		if fd, err = unix.PidfdOpen(pid, 0); err == nil {
			err = unix.PidfdSendSignal(fd, 0, nil, 0)
		}
	case "truncate":
		err = truncate(os.Args[2], os.Args[3])
	case "rename":
		err = os.Rename(os.Args[2], os.Args[3])
	case "type": // into a terminal, which standard input is not
		err = unix.IoctlSetPointerInt(0, unix.TIOCSTI, 'x')
	case "pair":
		kind, _ := strconv.Atoi(os.Args[2])
		_, err = unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	syscall.Exit(0) // os.Exit lingers for a second under the race detector
}

// world is a data directory and its surroundings. Every file in it is open to
// everyone, so that only the sandbox stands in a task's way.
type world struct {
	t      *testing.T
	root   string
	self   string // the test binary
	client *host.Client
	tasks  int
	log    lockedBuffer

	// These are for each task from now on.
	env     []string
	mounts  []driver.Mount
	secrets string
}

func newWorld(t *testing.T) *world {
	abi, _ := landlockABI()
	return newWorldOf(t, abi)
}

// newWorldOf has the driver use only what one version of Landlock has.
func newWorldOf(t *testing.T, abi int) *world { return newWorldIn(t, "/var/tmp", abi, "serve") }

// newWorldIn takes a parent that is short enough for a socket's path. Below /tmp, most of
// the world is out of a task's sight.
func newWorldIn(t *testing.T, parent string, abi int, mode string) *world {
	if has, errno := landlockABI(); errno != 0 || has < abi {
		t.Skip("this kernel lacks that version of Landlock")
	}
	root, err := os.MkdirTemp(parent, "exec")
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, os.RemoveAll(root)) })
	w := &world{t: t, root: root}
	for _, name := range []string{
		"data/store", "data/key", "data/neighbour/secrets/token", "data/alloc/shared", "data/task/secrets/token",
		"data/task/local/conf", "data/task/tmp/old",
		"jobs/job.hcl", "in-tmp", "srv/page", "out/old",
	} {
		w.write(name, []byte("text\n"))
	}
	self, err := os.Executable()
	must.NoError(t, err)
	w.self = self
	binary, err := os.ReadFile(self)
	must.NoError(t, err)
	w.write("data/task/tool", binary)

	h := host.New(host.Config{
		StateDir: w.path("data/drivers"),
		Builtins: []host.Builtin{{Info: Plugin().Info, Command: []string{self, mode, strconv.Itoa(abi)}}},
		Logger:   hclog.New(&hclog.LoggerOptions{Output: &w.log}),
	})
	w.client = h.Driver("exec")
	t.Cleanup(func() {
		for i := range w.tasks {
			must.NoError(t, w.client.Forget(context.Background(), strconv.Itoa(i)))
		}
		must.NoError(t, h.Close())
	})
	return w
}

func (w *world) path(name string) string { return filepath.Join(w.root, name) }

func (w *world) write(name string, data []byte) {
	must.NoError(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o777))
	must.NoError(w.t, os.WriteFile(w.path(name), data, 0o777))
	for p := w.path(name); within(p, w.root); p = filepath.Dir(p) {
		must.NoError(w.t, os.Chmod(p, 0o777))
	}
}

func (w *world) task(user, script string, c config) driver.Task {
	c.Command, c.Args = "sh", []string{"-c", script}
	raw, err := json.Marshal(c)
	must.NoError(w.t, err)
	id := strconv.Itoa(w.tasks)
	w.tasks++
	return driver.Task{
		ID: id, User: user, Config: raw, Env: append([]string{"PATH=/usr/bin:/bin", "ROOT=" + w.root}, w.env...),
		Dir: w.path("data/task"), AllocDir: w.path("data/alloc"), Logs: driver.Logs{Dir: w.path("data/logs/" + id)},
		Mounts: w.mounts, SecretsDir: w.secrets,
	}
}

// run runs a script as a task, and returns its status and all its output.
func (w *world) run(user, script string, c config) (int, string) {
	w.t.Helper()
	task := w.task(user, "exec 2>&1; "+script, c)
	status, err := w.client.Start(w.t.Context(), task)
	must.NoError(w.t, err)
	must.Wait(w.t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond), wait.BoolFunc(func() bool {
		status, _ = w.client.Recover(w.t.Context(), task.ID, nil)
		return status.Exit != nil
	})))
	output, _ := os.ReadFile(filepath.Join(task.Logs.Dir, "stdout.0"))
	return status.Exit.Code, string(output)
}

func (w *world) can(user, script string, c config) {
	w.t.Helper()
	code, output := w.run(user, script, c)
	must.Eq(w.t, 0, code, must.Sprintf("%s: %s", script, output))
}

func (w *world) cannot(user, script string, c config) {
	w.t.Helper()
	code, output := w.run(user, script, c)
	must.NotEq(w.t, 0, code, must.Sprint(script))
	refusals := []string{"permission denied", "not permitted", "cross-device", "read-only"}
	must.True(w.t, slices.ContainsFunc(refusals, func(s string) bool { return strings.Contains(strings.ToLower(output), s) }),
		must.Sprintf("%s failed for another reason: %s", script, output))
}

func (w *world) listen(network, address string) string {
	l, err := net.Listen(network, address)
	must.NoError(w.t, err)
	w.t.Cleanup(func() { _ = l.Close() })
	return l.Addr().String()
}

// engineUser is the hardest case: no file mode sets it apart from the engine.
var engineUser = strconv.Itoa(os.Geteuid())

func eachUser(t *testing.T, test func(w *world, user string)) {
	t.Run("default user", func(t *testing.T) { test(newWorld(t), "") })
	t.Run("engine's user", func(t *testing.T) { test(newWorld(t), engineUser) })
	for _, abi := range oldVersions {
		t.Run(fmt.Sprint("Landlock ", abi), func(t *testing.T) { test(newWorldOf(t, abi), engineUser) })
	}
}

func TestTaskUsesItsOwnDirectoriesAndTheSystem(t *testing.T) {
	eachUser(t, func(w *world, user string) {
		for _, script := range []string{
			`cat secrets/token ../alloc/shared`,
			`mkdir d && echo a >d/f && mv d/f ../alloc/f && ln -s f ../alloc/l && rm -r d ../alloc/f ../alloc/l`,
			`cat /etc/passwd /proc/self/status >/dev/null && head -c1 /dev/urandom && ls /usr/lib`,
			`echo a >/dev/stdout`,
			`./tool dial tcp ` + w.listen("tcp", "127.0.0.1:0"),
			`./tool pair ` + strconv.Itoa(unix.SOCK_STREAM),
			`ulimit -n 100`,
			`sleep 600 & kill $!`,
		} {
			w.can(user, script, config{})
		}
	})
}

func TestTemporaryFilesGoToTheTasksOwnFolder(t *testing.T) {
	w := newWorld(t)
	code, output := w.run("", `mktemp`, config{})
	must.Eq(t, 0, code, must.Sprint(output))
	must.StrHasPrefix(t, w.path("data/task/tmp")+"/", output)

	own, err := command(driver.Task{Env: []string{"TMPDIR=/elsewhere"}})
	must.NoError(t, err)
	must.SliceEmpty(t, own.Env)
}

func TestTaskReachesItsDirectoriesThroughAClosedFolder(t *testing.T) {
	w := newWorld(t)
	tree, err := unix.OpenTree(unix.AT_FDCWD, w.root, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		t.Skip("only root, with the right to mount, runs a task as a user that a folder can be closed to")
	}
	must.NoError(t, unix.Close(tree))
	must.NoError(t, os.Chmod(w.root, 0o700))

	w.can("", `cat $ROOT/data/task/secrets/token && echo a >$ROOT/data/alloc/new && test ! -e $ROOT/data/key`, config{})
	must.FileExists(t, w.path("data/alloc/new"))
	must.FileExists(t, w.path("data/key"), must.Sprint("the host's view is unchanged"))
}

func TestConformance(t *testing.T) {
	w := newWorld(t)
	drivertest.Run(t, w.self, "serve")
}

func TestTaskCannotReachOtherFiles(t *testing.T) {
	eachUser(t, func(w *world, user string) {
		for _, script := range []string{
			`cat ../neighbour/secrets/token`,
			`cat $ROOT/data/store`,
			`cat $ROOT/data/key`,
			`cat $ROOT/jobs/job.hcl`,
			`ls $ROOT/jobs`,
			`cat $ROOT/in-tmp`,
			`echo a >$ROOT/new`,
			`echo a >>$ROOT/data/store`,
			`truncate -s0 $ROOT/data/store`,
			`rm $ROOT/data/key`,
			`ln $ROOT/data/key hard`,
			`ln -s $ROOT/data/key soft && cat soft`,
			`ls $ROOT/data/drivers/exec/state`,
			`cat /proc/$PPID/environ`,
			`cat /proc/$PPID/root/$ROOT/data/key`,
		} {
			w.cannot(user, script, config{})
		}
	})
}

func TestTaskHasNoPrivileges(t *testing.T) {
	eachUser(t, func(w *world, user string) {
		_, output := w.run(user, `grep -E '^(CapPrm|NoNewPrivs)' /proc/self/status; id -un`, config{})
		must.StrHasPrefix(w.t, "CapPrm:\t0000000000000000\nNoNewPrivs:\t1\n", output)
		if user == "" && os.Geteuid() == 0 {
			must.StrHasSuffix(w.t, "\nnobody\n", output)
		}
		w.cannot(user, `prlimit --locks=1: true`, config{})
	})
}

func TestTaskCannotUseTheEnginesSockets(t *testing.T) {
	eachUser(t, func(w *world, user string) {
		must.NoError(w.t, os.Mkdir(w.path("data/private"), 0o700))
		control := w.listen("unix", w.path("data/private/control"))
		w.cannot(user, `./tool dial unix `+control, config{})

		// A link gives the driver's socket a path that is short enough.
		sockets, err := filepath.Glob(w.path("data/drivers/exec/run/*/*/*"))
		must.NoError(w.t, err)
		must.Len(w.t, 1, sockets)
		must.NoError(w.t, os.Symlink(sockets[0], w.path("data/task/driver")))
		w.cannot(user, `./tool dial unix driver`, config{})
	})
}

func TestUnixSocketsAreOpenOnlyWhereModesProtectOrOnRequest(t *testing.T) {
	w := newWorld(t)
	dial := `./tool dial unix ` + w.listen("unix", w.path("data/alloc/sock"))
	must.NoError(t, os.Chmod(w.path("data/alloc/sock"), 0o777))

	w.cannot(engineUser, dial, config{})
	w.cannot(engineUser, `./tool pair `+strconv.Itoa(unix.SOCK_DGRAM), config{})
	w.can(engineUser, dial, config{UnixSockets: true})
	if os.Geteuid() == 0 {
		w.can("", dial, config{})
	}
}

func TestTaskCannotDisturbOtherProcesses(t *testing.T) {
	w := newWorld(t)
	other := osexec.Command("sleep", "600")
	must.NoError(t, other.Start())
	defer func() { _ = errors.Join(other.Process.Kill(), other.Wait()) }()
	pid := strconv.Itoa(other.Process.Pid)

	w.cannot(engineUser, `prlimit --nofile=10: --pid `+pid, config{})
	if abi, _ := landlockABI(); abi < scopeABI {
		t.Skip("signals and abstract sockets are confined from Linux 6.12 on")
	}
	w.cannot(engineUser, `kill -0 `+pid, config{})
	w.cannot(engineUser, `./tool dial unix `+w.listen("unix", "@"+w.root), config{UnixSockets: true})
}

func TestUnveilGivesWhatItNamesAndNoMore(t *testing.T) {
	w := newWorld(t)
	must.NoError(t, os.Symlink(w.path("jobs"), w.path("data/task/planted")))
	c := config{Unveil: []string{
		"r:" + w.path("srv"), "rwc:" + w.path("out"), "rw:" + w.path("in-tmp"), "r:" + w.path("data/task/planted"),
	}}
	w.can("", `cat $ROOT/srv/page && echo a >$ROOT/out/new && rm $ROOT/out/old && echo a >$ROOT/in-tmp`, c)
	w.cannot("", `echo a >$ROOT/srv/page`, c)
	w.cannot("", `$ROOT/srv/page`, c)
	w.cannot("", `cat planted/job.hcl`, c)
}

func TestUnsoundUnveilIsRefused(t *testing.T) {
	w := newWorld(t)
	must.NoError(t, os.Symlink(w.path("jobs"), w.path("out/planted")))
	for _, tc := range []struct {
		want   string
		unveil []string
	}{
		{"absolute path", []string{"r:srv"}},
		{"letters rwxc", []string{"rq:" + w.path("srv")}},
		{"letters rwxc", []string{w.path("srv")}},
		{"no such file", []string{"r:" + w.path("absent")}},
		{"holds the data directory", []string{"r:" + w.root}},
		{"is a link out of", []string{"wc:" + w.path("out"), "r:" + w.path("out/planted")}},
	} {
		_, err := w.client.Start(t.Context(), w.task("", "true", config{Unveil: tc.unveil}))
		must.ErrorIs(t, err, driver.ErrFatal)
		must.ErrorContains(t, err, tc.want)
	}
}

func TestScriptIsConfinedAndCanSignalItsTask(t *testing.T) {
	w := newWorld(t)
	task := w.task("", "exec sleep 600", config{})
	status, err := w.client.Start(t.Context(), task)
	must.NoError(t, err)
	result, err := w.client.Script(t.Context(), task.ID,
		[]string{"sh", "-c", fmt.Sprintf(`kill -0 %d && echo signalled >/dev/stderr; cat $ROOT/data/key`, status.PID)}, time.Hour)
	must.NoError(t, err)
	must.StrHasPrefix(t, "signalled\n", string(result.Output))
	must.StrContains(t, string(result.Output), "Permission denied")
}

func TestScriptCanSignalItsOwnTaskAndNothingElse(t *testing.T) {
	w := newWorld(t)
	if abi, _ := landlockABI(); abi < scopeABI {
		t.Skip("signals are confined from Linux 6.12 on")
	}
	task := w.task(engineUser, `trap 'exit 7' HUP; setsid sleep 600 & echo $! >worker; wait`, config{})
	own, err := w.client.Start(t.Context(), task)
	must.NoError(t, err)
	neighbour, err := w.client.Start(t.Context(), w.task(engineUser, "exec sleep 600", config{}))
	must.NoError(t, err)
	driverPID, err := w.client.PID(t.Context())
	must.NoError(t, err)
	script := func(format string, args ...any) driver.ScriptResult {
		result, err := w.client.Script(t.Context(), task.ID, []string{"sh", "-c", fmt.Sprintf(format, args...)}, time.Hour)
		must.NoError(t, err)
		return result
	}

	for _, send := range []string{"kill -0 %d", "kill -0 -%d", "./tool signal %d"} {
		must.Eq(t, driver.ScriptResult{}, script(send, own.PID), must.Sprint(send))
		for _, other := range []int{neighbour.PID, driverPID} {
			must.StrContains(t, string(script(send, other).Output), "not permitted", must.Sprint(send))
		}
	}
	must.Eq(t, driver.ScriptResult{}, script("until test -s worker; do sleep 0.01; done; kill -0 $(cat worker)"))
	must.Eq(t, driver.ScriptResult{}, script("sleep 600 & kill $!"))

	// The script may end with its task.
	_, _ = w.client.Script(t.Context(), task.ID, []string{"sh", "-c", fmt.Sprint("kill -HUP ", own.PID)}, time.Hour)
	must.Wait(t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond), wait.BoolFunc(func() bool {
		status, _ := w.client.Recover(t.Context(), task.ID, nil)
		return status.Exit != nil && status.Exit.Code == 7
	})))
}

func TestRunIsConfinedAsTheTaskWouldBe(t *testing.T) {
	eachUser(t, func(w *world, user string) {
		const script = `id -u; grep -E '^(Cap(Eff|Prm)|NoNewPrivs|Seccomp):' /proc/self/status
			for f in secrets/token $ROOT/srv/page $ROOT/data/key; do cat $f; done
			echo a >$ROOT/out/new; kill -0 $PPID 2>/dev/null; echo $?`
		c := config{Unveil: []string{"r:" + w.path("srv")}}
		var output strings.Builder
		_, err := w.client.Run(w.t.Context(), w.task(user, "", c),
			driver.Command{Argv: []string{"sh", "-c", "exec 2>&1; " + script}, Stdout: &output})
		must.NoError(w.t, err)
		must.StrContains(w.t, output.String(), "text\ntext\ncat: ")
		must.FileNotExists(w.t, w.path("out/new"))
		_, asTask := w.run(user, script, c)
		must.Eq(w.t, asTask, output.String())
	})
}

func TestKernelThatCannotConfineIsRefused(t *testing.T) {
	defer func(before func() (int, unix.Errno)) { landlockABI = before }(landlockABI)
	landlockABI = func() (int, unix.Errno) { return -1, unix.ENOSYS }
	_, err := policy{}.confine(process.Launch{})
	must.ErrorIs(t, err, driver.ErrFatal)
}
