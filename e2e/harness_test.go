// Package e2e tests the built binary as a user runs it, with real processes,
// files and servers.
package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/reconcile/reconcile/engine/api"
)

// patience bounds every wait. It is long because the machine may be busy; no test
// passes by its running out.
const patience = 60 * time.Second

// binary is the reconcile that TestMain built.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "reconcile-e2e")
	if err == nil {
		binary = filepath.Join(dir, "reconcile")
		build := exec.Command("go", "build", "-o", binary, "../cmd/reconcile")
		build.Stderr = os.Stderr
		err = errors.Join(os.Chmod(dir, 0o755), build.Run())
	}
	code := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, "building reconcile:", err)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// site is a fresh folder in which a user runs reconcile.
type site struct {
	t   testing.TB
	dir string
	env []string // on top of a bare environment

	mu   sync.Mutex
	runs []*run
}

func newSite(t testing.TB) *site { return newSiteIn(t, "") }

// newVisibleSite lies outside /tmp, where an exec task would not even see the rest of it.
func newVisibleSite(t testing.TB) *site { return newSiteIn(t, "/var/tmp") }

func newSiteIn(t testing.TB, parent string) *site {
	t.Helper()
	// Tasks of other users must be able to pass through it, which t.TempDir's forbids.
	dir, err := os.MkdirTemp(parent, "site")
	must.NoError(t, err)
	must.NoError(t, os.Chmod(dir, 0o755))
	s := &site{t: t, dir: dir}
	t.Cleanup(s.close)
	return s
}

// close ends what the test started, and shows the engines' output if it failed.
func (s *site) close() {
	for _, r := range s.runs {
		r.kill()
		if s.t.Failed() {
			s.t.Logf("output of %s:\n%s", strings.Join(r.cmd.Args[1:], " "), tail(r.output(), 150))
		}
	}
	var cgroups []string
	for range 100 {
		pids := s.processes()
		if len(pids) == 0 {
			break
		}
		for _, pid := range pids {
			cgroups = append(cgroups, taskCgroups(pid)...)
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		time.Sleep(20 * time.Millisecond)
	}
	// Their drivers were killed with the tasks.
	for _, dir := range cgroups {
		s.eventually(dir+" is removed", func() bool { return !errors.Is(os.Remove(dir), syscall.EBUSY) })
	}
	_ = os.RemoveAll(s.dir)
}

// taskCgroups returns the cgroups that a driver has made for a process, and that this one is not in.
func taskCgroups(pid int) (dirs []string) {
	own, _ := os.ReadFile("/proc/self/cgroup")
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && strings.HasPrefix(filepath.Base(fields[2]), "reconcile-") && !bytes.Contains(own, []byte(line)) {
			dirs = append(dirs, filepath.Join("/sys/fs/cgroup", fields[1], fields[2]))
		}
	}
	return dirs
}

func tail(text string, n int) string {
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

// taskPath returns a path in the directory of the task JOB/GROUP.INDEX/TASK.
func (s *site) taskPath(task, name string) string {
	return s.path(filepath.Join(".reconcile/alloc", task, name))
}

// write replaces a file in one step.
func (s *site) write(name, text string) {
	s.t.Helper()
	path := s.path(name)
	must.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must.NoError(s.t, os.WriteFile(path+".new", []byte(text), 0o644))
	must.NoError(s.t, os.Rename(path+".new", path))
}

// read returns a file's text, which is empty if it does not exist.
func (s *site) read(path string) string {
	s.t.Helper()
	if !filepath.IsAbs(path) {
		path = s.path(path)
	}
	text, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		must.NoError(s.t, err)
	}
	return string(text)
}

// eventually waits for a condition.
func (s *site) eventually(what string, condition func() bool) {
	s.t.Helper()
	must.Wait(s.t, wait.InitialSuccess(wait.BoolFunc(condition), wait.Timeout(patience), wait.Gap(20*time.Millisecond)),
		must.Sprint("waiting until ", what))
}

func (s *site) command(args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Dir = s.dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir}, s.env...)
	return cmd
}

// try runs a command to its end, and returns all that it printed and its status.
func (s *site) try(args ...string) (string, int) {
	s.t.Helper()
	r := s.start(args...)
	code := r.wait()
	s.forget(r)
	return r.output(), code
}

// do runs a command that must succeed.
func (s *site) do(args ...string) string {
	s.t.Helper()
	output, code := s.try(args...)
	must.Eq(s.t, 0, code, must.Sprintf("reconcile %s:\n%s", strings.Join(args, " "), output))
	return output
}

// status returns the resources by address, or nil if no engine answers.
func (s *site) status() map[string]api.Resource {
	s.t.Helper()
	output, err := s.command("status", "--json").Output()
	if err != nil {
		return nil
	}
	var status api.Status
	must.NoError(s.t, json.Unmarshal(output, &status))
	resources := map[string]api.Resource{}
	for _, r := range status.Resources {
		resources[r.Address] = r
	}
	return resources
}

// await waits for a resource to meet a condition, and returns it.
func (s *site) await(address, what string, condition func(api.Resource) bool) (r api.Resource) {
	s.t.Helper()
	s.eventually(address+" "+what, func() bool {
		var found bool
		r, found = s.status()[address]
		return found && condition(r)
	})
	return r
}

func (s *site) awaitState(address string, state api.State) api.Resource {
	s.t.Helper()
	return s.await(address, "is "+string(state), func(r api.Resource) bool { return r.State == state })
}

// awaitStale waits until a resource is stale with an error that holds text. It may be
// stale with none before that, while it waits for a first answer.
func (s *site) awaitStale(address, text string) {
	s.t.Helper()
	s.await(address, "is stale, saying "+text, func(r api.Resource) bool {
		return r.State == api.Stale && strings.Contains(r.Error, text)
	})
}

// processes returns what runs from this site: engines and tasks by their working
// directory, and drivers by the state folder in their environment.
func (s *site) processes() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil {
			continue
		}
		cwd, _ := os.Readlink("/proc/" + e.Name() + "/cwd")
		environ, _ := os.ReadFile("/proc/" + e.Name() + "/environ")
		if strings.HasPrefix(cwd+"/", s.dir+"/") || bytes.Contains(environ, []byte("="+s.dir+"/.reconcile/")) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// processesOf returns those of the site's processes that run a program.
func (s *site) processesOf(program string) []int {
	return slices.DeleteFunc(s.processes(), func(pid int) bool {
		exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		return exe != program
	})
}

// driverPID returns the process that serves a built-in driver for this site, or 0.
func (s *site) driverPID(name string) int {
	for _, pid := range s.processes() {
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if bytes.HasSuffix(cmdline, []byte("\x00driver\x00serve\x00"+name+"\x00")) {
			return pid
		}
	}
	return 0
}

// killProcess is kill -9, and returns once the process is dead.
func (s *site) killProcess(pid int) {
	s.t.Helper()
	// A lookup that fails gives 0, which would kill the tests' own process group.
	must.Positive(s.t, pid)
	must.NoError(s.t, syscall.Kill(pid, syscall.SIGKILL))
	s.eventually(fmt.Sprintf("process %d is dead", pid), func() bool { return !alive(pid) })
}

// freeze is kill -STOP, and returns once every thread of the process has stopped.
func (s *site) freeze(pid int) {
	s.t.Helper()
	must.Positive(s.t, pid)
	must.NoError(s.t, syscall.Kill(pid, syscall.SIGSTOP))
	s.eventually(fmt.Sprintf("process %d has stopped", pid), func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return !bytes.Contains(stat, []byte(") T "))
		})
	})
}

// alive reports whether a process exists and is no zombie.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}

// run is a command in the background.
type run struct {
	site *site
	cmd  *exec.Cmd
	done chan struct{}

	mu   sync.Mutex
	text bytes.Buffer
}

// start starts a command, such as "run", "job.hcl".
func (s *site) start(args ...string) *run {
	s.t.Helper()
	return s.startCommand(s.command(args...))
}

func (s *site) startCommand(cmd *exec.Cmd) *run {
	s.t.Helper()
	r := &run{site: s, cmd: cmd, done: make(chan struct{})}
	r.cmd.Stdout, r.cmd.Stderr = r, r
	must.NoError(s.t, r.cmd.Start())
	go func() {
		_ = r.cmd.Wait()
		close(r.done)
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs = append(s.runs, r)
	return r
}

func (s *site) forget(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.runs {
		if s.runs[i] == r {
			s.runs = append(s.runs[:i], s.runs[i+1:]...)
			return
		}
	}
}

func (r *run) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(b)
}

// output returns what the command has printed so far, on both streams.
func (r *run) output() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

func (r *run) count(text string) int { return strings.Count(r.output(), text) }

// expect waits until the command has printed text n times.
func (r *run) expect(text string, n int) {
	r.site.t.Helper()
	r.site.eventually(fmt.Sprintf("%q is printed %d times", text, n), func() bool { return r.count(text) >= n })
}

func (r *run) signal(s syscall.Signal) { _ = r.cmd.Process.Signal(s) }

// kill is kill -9.
func (r *run) kill() {
	r.signal(syscall.SIGKILL)
	<-r.done
}

// wait returns the command's exit status.
func (r *run) wait() int {
	r.site.t.Helper()
	select {
	case <-r.done:
	case <-time.After(patience):
		r.site.t.Fatalf("%v did not exit", r.cmd.Args[1:])
	}
	return r.cmd.ProcessState.ExitCode()
}

// interrupt is Ctrl-C. It returns the exit status.
func (r *run) interrupt() int {
	r.site.t.Helper()
	r.signal(syscall.SIGINT)
	return r.wait()
}
