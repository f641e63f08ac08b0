package drivertest

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

type check struct {
	name string
	run  func(*bench)
	skip func(driver.Capabilities) (why string)
}

// checks lists the suite. If the first cannot start a task, the rest are skipped.
func checks() []check {
	needsSignals := func(c driver.Capabilities) string {
		if !c.Signals {
			return "the driver does not declare signals"
		}
		return ""
	}
	needsScripts := func(c driver.Capabilities) string {
		if !c.Scripts {
			return "the driver does not declare scripts"
		}
		return ""
	}
	return []check{
		{name: "start", run: checkStart},
		{name: "repeated start", run: checkRepeatedStart},
		{name: "exit status", run: checkExitStatus},
		{name: "logs", run: checkLogs},
		{name: "signals", run: checkSignals, skip: needsSignals},
		{name: "scripts", run: checkScripts, skip: needsScripts},
		{name: "run", run: checkRun, skip: needsRun},
		{name: "end of a run", run: checkEndOfRun, skip: needsRun},
		{name: "exec", run: checkExec, skip: needsExec},
		{name: "exec with a terminal", run: checkTerminal, skip: needsExec},
		{name: "stop", run: checkStop},
		{name: "stop timeout", run: checkStopTimeout},
		{name: "forget", run: checkForget},
		{name: "exit while detached", run: checkExitWhileDetached},
		{name: "plugin killed in mid-task", run: checkPluginKilled},
		{name: "exit while the plugin is dead", run: checkExitWhilePluginIsDead},
		{name: "recovery from a handle", run: checkRecoveryFromHandle},
		{name: "recovery from a bare ID", run: checkRecoveryFromID},
		{name: "handle that is gone", run: checkGoneHandle},
		{name: "garbled handle", run: checkGarbledHandle},
	}
}

// A task gets its environment and no other, and sees its files as they are now.
func checkStart(b *bench) {
	const value = `two "words", $HOME; é=1`
	t := b.newTask(obey)
	t.spec.Env = append(t.spec.Env, "SAMPLE="+value)
	t.launch()
	b.expect(!t.status.StartedAt.IsZero(), "Start reports no start time")

	t.run(`printf %s "$SAMPLE" >"$A/value"; printf %s "$` + wire.Handshake.MagicCookieKey + `" >"$A/leak"`)
	b.expect(t.read("value") == value, "a variable set to %q is %q in the task", value, t.read("value"))
	b.expect(t.read("leak") == "", "the task inherits the plugin's environment")

	for dir, name := range map[string]string{"local": "NOMAD_TASK_DIR", "secrets": "NOMAD_SECRETS_DIR"} {
		file := filepath.Join(t.spec.Dir, dir, "file")
		for _, version := range []string{dir + " 1\n", dir + " 2\n"} {
			b.must(os.WriteFile(file+".new", []byte(version), 0o644), "write a file")
			b.must(os.Chmod(file+".new", 0o644), "write a file")
			b.must(os.Rename(file+".new", file), "write a file")
			t.run(`read -r text <"$` + name + `/file"; echo "$text" >"$A/seen"`)
			b.expect(t.read("seen") == version, "the task does not see a file that was put in %s/ while it ran", dir)
		}
	}
}

func checkRepeatedStart(b *bench) {
	t := b.newTask(obey)
	t.asked = true
	err := b.try(startPatience, func(ctx context.Context, c *host.Client) (err error) {
		var twin sync.WaitGroup
		twin.Go(func() { _, _ = c.Start(ctx, t.spec) }) // only its effect matters
		defer twin.Wait()
		t.status, err = c.Start(ctx, t.spec)
		return err
	})
	b.must(err, "Start, twice at once")
	t.awaitScript()

	before := t.status
	t.start()
	t.expectSame("a repeated Start", before)
	t.expectOneCopy()
	t.awaitExit()
	t.start()
	b.expect(t.status.Exit != nil && t.read("starts") == "\n", "a repeated Start ran a task again that had exited")
}

func checkExitStatus(b *bench) {
	t := b.running()
	t.exit(7)
	t.awaitAnnouncement()
	t.awaitExit(7)

	// This one may be over before Start returns.
	brief := b.newTask("echo brief")
	brief.start()
	if brief.status.Exit == nil {
		brief.awaitAnnouncement()
	}
	brief.awaitExit(0)
	brief.awaitLog("stdout", "brief\n")
}

func checkLogs(b *bench) {
	t := b.newTask(obey)
	t.spec.Logs.MaxFileBytes = 1000
	t.launch()
	t.run("echo out; echo err >&2")
	t.awaitLog("stdout", "out\n")
	t.awaitLog("stderr", "err\n")
	b.expect(t.log("stdout") == "out\n" && t.log("stderr") == "err\n",
		"the logs hold %q and %q, which is not what the task wrote", t.log("stdout"), t.log("stderr"))

	t.run(`i=0; while [ $i -lt 1000 ]; do i=$((i+1)); echo "line $i"; done; printf unfinished`)
	t.exit(0)
	t.awaitLog("stdout", "line 999\nline 1000\nunfinished")
	t.forget()
	files := t.logFiles("stdout")
	b.expect(len(files) > 0, "Forget removed the task's logs")
	b.expect(len(files) <= t.spec.Logs.MaxFiles, "%d log files are kept, and the limit is %d", len(files), t.spec.Logs.MaxFiles)
	for _, file := range files {
		info, err := os.Stat(file)
		b.expect(err == nil && info.Size() <= t.spec.Logs.MaxFileBytes, "log file %s is larger than its limit", filepath.Base(file))
	}
}

func checkSignals(b *bench) {
	t := b.running()
	t.expectSignalled("SIGHUP")
	t.expectSignalled("SIGUSR1")
	t.exit(0)
	t.awaitExit()
	err := t.signal("SIGHUP")
	b.expect(errors.Is(err, driver.ErrGone), "Signal to a task that has exited must say that it is gone, and gave: %v", err)
}

func checkScripts(b *bench) {
	t := b.running()
	var result driver.ScriptResult
	b.do("Script", func(ctx context.Context, c *host.Client) (err error) {
		script := `echo "$0"; echo err >&2; echo >"$NOMAD_ALLOC_DIR/script"; exit 3`
		result, err = c.Script(ctx, t.spec.ID, []string{"/bin/sh", "-c", script, "a 'b' $c"}, time.Hour)
		return err
	})
	b.expect(result.Code == 3, "a script's exit status is reported as %d, and was 3", result.Code)
	output := string(result.Output)
	b.expect(strings.Contains(output, "a 'b' $c\n") && strings.Contains(output, "err\n"), "a script's output is reported as %q", output)
	b.expect(t.read("script") != "", "a script does not have the task's environment and folders")

	b.do("Script", func(ctx context.Context, c *host.Client) error {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		var script sync.WaitGroup
		script.Go(func() { _, _ = c.Script(ctx, t.spec.ID, []string{"/bin/sh", "-c", linger}, time.Hour) })
		b.await(func() bool { return t.alive("other") }, "a second script did not start")
		cancel()
		script.Wait()
		return nil
	})
	b.await(func() bool { return !t.alive("other") }, "a script runs on after its call has ended")

	b.do("Script with a timeout", func(ctx context.Context, c *host.Client) (err error) {
		result, err = c.Script(ctx, t.spec.ID, shell(linger), time.Second)
		return err
	})
	b.expect(result.TimedOut, "a script that outlasts its timeout is reported as %+v", result)
	b.await(func() bool { return !t.alive("other") }, "a script runs on after its timeout")
	t.run(":") // the task has outlived them
}

func checkStop(b *bench) {
	signal := "SIGTERM"
	if b.info.Capabilities.Signals {
		signal = "SIGUSR2"
	}
	t := b.running()
	t.run(`trap 'echo >"$A/warned"; exit 5' ` + strings.TrimPrefix(signal, "SIG"))
	t.stop(signal, time.Hour)
	b.expect(t.read("warned") != "", "Stop did not let the task handle %s, the signal that it was given", signal)
	t.awaitExit(5)
	t.stop(signal, time.Hour)
}

func checkStopTimeout(b *bench) {
	const timeout = 300 * time.Millisecond
	t := b.running()
	t.run("trap '' TERM")
	t.spawnChild()
	began := time.Now()
	t.stop("SIGTERM", timeout)
	b.expect(time.Since(began) >= timeout, "Stop killed the task before its timeout")
	t.awaitExit()
	b.expect(t.status.Exit == nil || t.status.Exit.Code != 0, "a task that was killed is reported to have succeeded")
}

func checkForget(b *bench) {
	t := b.running()
	t.spawnChild()
	t.forget()
	b.expect(!t.alive("main") && !t.alive("other"), "a process of the task still runs after Forget returned")
	_ = filepath.WalkDir(filepath.Join(b.dir, "drivers", driverName, "state"), func(path string, _ fs.DirEntry, _ error) error {
		b.expect(!strings.Contains(filepath.Base(path), t.spec.ID), "Forget left %s in the state folder", filepath.Base(path))
		return nil
	})
	err := t.recoverBy(nil)
	b.expect(errors.Is(err, driver.ErrGone), "Recover of a forgotten task must say that it is gone, and gave: %v", err)
	t.forget()
}

func checkExitWhileDetached(b *bench) {
	t := b.running()
	b.detach()
	t.run("echo unattended")
	t.adopt(t.status.Handle)
	b.expect(len(b.plugins) == 1, "the plugin did not outlive the engine, though it had a running task")
	b.detach()
	t.exit(9)
	// With no task and no engine the plugin exits, and the next has to know the status.
	b.await(func() bool { return hasExited(b.plugins[0]) }, "the plugin runs on with no task and no engine")
	t.awaitExit(9)
	t.awaitLog("stdout", "unattended\n")
}

func checkPluginKilled(b *bench) {
	t := b.running()
	// The last line before a crash may be repeated, but not the whole log.
	for _, line := range []string{"early", "before"} {
		t.run("echo " + line)
		t.awaitLog("stdout", line+"\n")
	}
	b.killPlugin()
	t.run("echo meanwhile; echo meanwhile >&2")
	t.adopt(t.status.Handle)
	t.run("echo after")
	t.awaitLog("stdout", "before\nmeanwhile\nafter\n")
	t.awaitLog("stderr", "meanwhile\n")
	b.expect(strings.Count(t.log("stdout"), "early") == 1, "the task's earlier output was logged again")
	if b.info.Capabilities.Signals {
		t.expectSignalled("SIGHUP")
	}
	t.expectOneCopy()
	t.awaitAnnouncement()
	t.awaitExit(0, -1) // only a parent is sure to learn the status
}

func checkExitWhilePluginIsDead(b *bench) {
	t := b.running()
	b.detach()
	b.killPlugin()
	t.run("echo last words")
	t.exit(9)
	t.awaitExit(9, -1)
	b.expect(t.read("starts") == "\n", "Recover started the task again")
}

func checkRecoveryFromHandle(b *bench) {
	t := b.running()
	t.spawnChild()
	b.detach()
	b.killPlugin()
	t.adopt(t.status.Handle)
	t.stop("SIGTERM", 100*time.Millisecond)
	t.awaitExit()
}

// The engine has no handle if it died before Start returned.
func checkRecoveryFromID(b *bench) {
	t := b.running()
	b.detach()
	b.killPlugin()
	t.adopt(nil)

	b.detach()
	b.killPlugin()
	before := t.status
	t.start()
	t.expectSame("Start, repeated in a new plugin process,", before)
	t.expectOneCopy()
}

func checkGoneHandle(b *bench) {
	t := b.running()
	t.exit(0)
	t.awaitExit()
	t.forget()
	b.detach()
	// A driver may still read the outcome from the handle, but must not find it running.
	err := t.recoverBy(t.status.Handle)
	b.expect(errors.Is(err, driver.ErrGone) || err == nil && t.status.Exit != nil,
		"Recover of a forgotten task's handle must say that it is gone, and gave: %v", err)

	never := b.newTask(obey)
	err = never.recoverBy(nil)
	b.expect(errors.Is(err, driver.ErrGone), "Recover of an ID that was never started must say that it is gone, and gave: %v", err)
	never.forget()
}

// Any error will do, but for "gone", on which the engine would start a second copy.
func checkGarbledHandle(b *bench) {
	t := b.running()
	good := t.status
	for _, handle := range [][]byte{good.Handle[:len(good.Handle)/2], []byte("\x00\xff{garbled"), []byte("{}")} {
		b.detach()
		b.killPlugin()
		b.do("Recover", func(ctx context.Context, c *host.Client) error {
			status, err := c.Recover(ctx, t.spec.ID, handle)
			b.expect(!errors.Is(err, driver.ErrGone) && (err != nil || status.Exit == nil),
				"Recover with the garbled handle %q says that a running task is gone or has exited", handle)
			status, err = c.Recover(ctx, newID(), handle)
			b.expect(err != nil || status.Exit != nil, "Recover with the garbled handle %q finds a task that was never started", handle)
			return nil
		})
		b.expect(b.err != nil || !hasExited(b.plugins[len(b.plugins)-1]), "the plugin died of the garbled handle %q", handle)
	}
	b.detach()
	t.adopt(good.Handle)
	t.expectOneCopy()
}
