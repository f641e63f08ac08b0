package drivertest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

// obey is what tasks run: it notes each start, and evaluates the lines that come
// through the FIFO "main". A FIFO has a reader exactly as long as its process lives.
const obey = `A=$NOMAD_ALLOC_DIR; exec 3<>"$A/main"; echo >>"$A/starts"; while :; do read -r line <&3 && eval "$line"; done`

// linger is a process that stays until it is killed, or reads a line from "other".
const linger = `trap '' TERM HUP USR2; exec 3<>"$NOMAD_ALLOC_DIR/other"; read -r line <&3`

var errNoStart = errors.New("the task did not start")

// task is a task of a bench, whose failures it shares.
type task struct {
	*bench
	spec   driver.Task
	status driver.Status // as last reported
	asked  bool          // whether Start was called
	steps  int
}

func newID() string { return "drivertest-" + strings.ToLower(rand.Text()) }

// newTask prepares a task that runs script.
func (b *bench) newTask(script string) *task {
	root := filepath.Join(b.dir, "tasks", strconv.Itoa(len(b.tasks)))
	text, err := json.Marshal(script)
	b.must(err, "encode the script")
	t := &task{bench: b, spec: driver.Task{
		ID: newID(), Name: "drivertest/group.0/task",
		Config: bytes.ReplaceAll(b.info.Sample, []byte(placeholder), text[1:len(text)-1]),
		Dir:    filepath.Join(root, "task"), AllocDir: filepath.Join(root, "alloc"),
		Logs: driver.Logs{Dir: filepath.Join(root, "logs"), MaxFiles: 3, MaxFileBytes: 1 << 20},
	}}
	b.tasks = append(b.tasks, t)

	t.spec.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	for name, dir := range map[string]string{
		"NOMAD_TASK_DIR":    filepath.Join(t.spec.Dir, "local"),
		"NOMAD_SECRETS_DIR": filepath.Join(t.spec.Dir, "secrets"),
		"NOMAD_ALLOC_DIR":   t.spec.AllocDir,
		"":                  filepath.Join(t.spec.Dir, "tmp"),
	} {
		b.must(os.MkdirAll(dir, 0o755), "prepare a folder")
		b.must(os.Chmod(dir, 0o777), "prepare a folder")
		if b.info.Capabilities.Container {
			dir = "/" + filepath.Base(dir)
		}
		if name != "" {
			t.spec.Env = append(t.spec.Env, name+"="+dir)
		}
	}
	for _, dir := range []string{filepath.Dir(root), root, t.spec.Dir} {
		b.must(os.Chmod(dir, 0o755), "prepare a folder") // whatever the umask
	}
	b.must(makeFIFO(t.path("main")), "prepare a FIFO")
	b.must(makeFIFO(t.path("other")), "prepare a FIFO")
	return t
}

// running starts a task that obeys.
func (b *bench) running() *task {
	t := b.newTask(obey)
	t.launch()
	return t
}

func (t *task) launch() {
	t.start()
	t.awaitScript()
}

func (t *task) awaitScript() {
	t.expect(t.status.Exit == nil, "%w: Start reports that it has exited; its stderr: %q", errNoStart, t.log("stderr"))
	deadline := time.Now().Add(max(t.patience, defaultPatience))
	for t.err == nil && t.read("starts") == "" {
		t.expect(t.pause() && time.Now().Before(deadline),
			"%w: the sample's script did not run, or could not write to $NOMAD_ALLOC_DIR; its stderr: %q", errNoStart, t.log("stderr"))
	}
}

func (t *task) start() {
	t.asked = true
	err := t.try(startPatience, func(ctx context.Context, c *host.Client) (err error) {
		t.status, err = c.Start(ctx, t.spec)
		return err
	})
	t.expect(err == nil, "%w: Start: %w", errNoStart, err)
}

func (t *task) recoverBy(handle []byte) error {
	return t.try(t.patience, func(ctx context.Context, c *host.Client) error {
		status, err := c.Recover(ctx, t.spec.ID, handle)
		if err == nil {
			t.status = status
		}
		return err
	})
}

// adopt recovers a task that is running.
func (t *task) adopt(handle []byte) {
	before := t.status
	t.must(t.recoverBy(handle), "Recover of a running task")
	t.expectSame("Recover", before)
}

func (t *task) expectSame(call string, before driver.Status) {
	t.expect(t.status.Exit == nil, "%s reports that a running task has exited", call)
	t.expect(t.status.PID == before.PID, "%s reports pid %d for a task that had pid %d: a second copy?", call, t.status.PID, before.PID)
}

// awaitExit waits for Recover to report the exit, with one of the codes if any are given.
func (t *task) awaitExit(codes ...int) {
	t.await(func() bool {
		t.must(t.recoverBy(t.status.Handle), "Recover of a task that has exited")
		return t.status.Exit != nil
	}, "Recover reports that a task runs after it has exited")
	if exit := t.status.Exit; t.err == nil && len(codes) > 0 {
		t.expect(slices.Contains(codes, exit.Code), "the exit status is reported as %d, and was %d", exit.Code, codes[0])
		t.expect(!exit.At.IsZero(), "the exit has no time")
	}
}

func (t *task) awaitAnnouncement() {
	t.await(func() bool {
		_, ok := t.exited.Load(t.spec.ID)
		return ok
	}, "the exit was not announced on the Attach stream (in Go: Wait did not return)")
}

func (t *task) signal(name string) error {
	return t.try(t.patience, func(ctx context.Context, c *host.Client) error { return c.Signal(ctx, t.spec.ID, name) })
}

// expectSignalled sends a signal, and waits for the task to handle it.
func (t *task) expectSignalled(name string) {
	t.run(fmt.Sprintf(`trap 'echo >"$A/%s"' %s`, name, strings.TrimPrefix(name, "SIG")))
	t.must(t.signal(name), "Signal")
	t.await(func() bool {
		t.nudge()
		return t.read(name) != ""
	}, "the task did not receive %s", name)
}

// stop calls Stop, and expects nothing of the task to be left.
func (t *task) stop(signal string, timeout time.Duration) {
	ctx, cancel := context.WithCancel(t.ctx)
	var nudging sync.WaitGroup
	nudging.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pollInterval) {
			t.nudge()
		}
	})
	t.do("Stop", func(ctx context.Context, c *host.Client) error { return c.Stop(ctx, t.spec.ID, signal, timeout) })
	cancel()
	nudging.Wait()
	t.expect(!t.alive("main"), "the task still runs after Stop returned")
	t.expect(!t.alive("other"), "a child of the task still runs after Stop returned")
}

func (t *task) forget() {
	t.do("Forget", func(ctx context.Context, c *host.Client) error { return c.Forget(ctx, t.spec.ID) })
}

// expectOneCopy ends the task, and expects that it was started once.
func (t *task) expectOneCopy() {
	t.exit(0)
	t.expect(t.read("starts") == "\n", "a second copy of the task was started")
}

func (t *task) path(name string) string { return filepath.Join(t.spec.AllocDir, name) }

// read returns a file that the task wrote, or "" if there is none.
func (t *task) read(name string) string {
	text, _ := os.ReadFile(t.path(name))
	return string(text)
}

func (t *task) alive(fifo string) bool { return tell(t.path(fifo), "") }

// nudge wakes a shell that runs traps only between commands.
func (t *task) nudge() { tell(t.path("main"), "\n") }

// run has the task evaluate a line, and waits until it has.
func (t *task) run(line string) {
	t.steps++
	done := "step" + strconv.Itoa(t.steps)
	t.expect(t.err != nil || tell(t.path("main"), line+"\necho >\"$A/"+done+"\"\n"), "the task has died")
	t.await(func() bool {
		t.expect(t.alive("main"), "the task died while it ran %q", line)
		return t.read(done) != ""
	}, "the task hangs in %q", line)
}

// exit has the task exit by itself.
func (t *task) exit(code int) {
	t.expect(t.err != nil || tell(t.path("main"), fmt.Sprintf("exit %d\n", code)), "the task has died")
	t.await(func() bool { return !t.alive("main") }, "a second copy of the task is running")
}

// spawnChild has the task start a child that only SIGKILL ends.
func (t *task) spawnChild() {
	t.run("(" + linger + ") &")
	t.await(func() bool { return t.alive("other") }, "the task cannot start a child")
}

// dismiss ends whatever a faulty driver has left of the task.
func (t *task) dismiss() {
	t.await(func() bool {
		main, other := tell(t.path("main"), "exit\n"), tell(t.path("other"), "\n")
		return !main && !other
	}, "a process of task %s cannot be ended", t.spec.ID)
}

// logFiles lists the files of a stream, oldest first.
func (t *task) logFiles(stream string) []string {
	entries, _ := os.ReadDir(t.spec.Logs.Dir)
	var files []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), stream+".") {
			files = append(files, filepath.Join(t.spec.Logs.Dir, entry.Name()))
		}
	}
	slices.SortStableFunc(files, func(a, b string) int { return len(a) - len(b) })
	return files
}

func (t *task) log(stream string) string {
	var all []byte
	for _, file := range t.logFiles(stream) {
		text, _ := os.ReadFile(file) // it may have been rotated away
		all = append(all, text...)
	}
	return string(all)
}

func (t *task) awaitLog(stream, text string) {
	t.await(func() bool { return strings.Contains(t.log(stream), text) }, "the task's %s log lacks %q", stream, text)
}
