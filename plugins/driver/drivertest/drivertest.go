// Package drivertest is the conformance suite for drivers. It launches a plugin
// as the engine does, so the plugin may be written in any language, and runs
// real tasks from the sample config in its [driver.Info].
//
// The sample must run its script in a POSIX shell on this host's kernel: the
// suite steers each task, and sees whether it lives, through a FIFO in its alloc
// folder rather than by the driver's word. It needs Linux.
package drivertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

const (
	placeholder = "{{script}}"

	// driverName is the plugin's name within the suite.
	driverName = "tested"

	// defaultPatience is how long anything may take, but for a start, which may
	// have to fetch an image.
	defaultPatience = 30 * time.Second
	startPatience   = 2 * time.Minute
)

// Result is the outcome of one check. It passed if Err and Skipped are empty.
type Result struct {
	Name    string
	Err     error
	Skipped string // why the check did not run
}

// Check runs the suite against the plugin that argv starts, and calls report
// after each check. It returns nil only if the suite ran and no check failed.
// Whatever the outcome, it ends the processes that it caused.
func Check(ctx context.Context, argv []string, report func(Result)) error {
	return CheckWithProgress(ctx, argv, func(Progress) {}, report)
}

// Progress says which check is about to run. Number counts from 1.
type Progress struct {
	Name          string
	Number, Total int
}

// CheckWithProgress is [Check], and also calls begin before each check. One that fails
// can take half a minute, or two minutes if no task starts.
func CheckWithProgress(ctx context.Context, argv []string, begin func(Progress), report func(Result)) error {
	s, err := newSuite(ctx, argv)
	if err != nil {
		return err
	}
	failed, canStart := 0, true
	all := checks()
	for i, c := range all {
		result := Result{Name: c.name, Skipped: "the driver cannot start a task"}
		if canStart {
			begin(Progress{Name: c.name, Number: i + 1, Total: len(all)})
			result = s.run(ctx, c)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if result.Err != nil {
			failed++
			canStart = i > 0 || !errors.Is(result.Err, errNoStart)
		}
		report(result)
	}
	if failed > 0 {
		return fmt.Errorf("driver %s failed %d of %d checks", filepath.Base(argv[0]), failed, len(all))
	}
	return nil
}

// TB is the part of testing.TB that [Run] uses.
type TB interface {
	Helper()
	Context() context.Context
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
}

// Run is [Check] for a Go test.
func Run(t TB, argv ...string) {
	t.Helper()
	err := Check(t.Context(), argv, func(r Result) {
		t.Helper()
		switch {
		case r.Err != nil:
			t.Errorf("FAIL %s: %v", r.Name, r.Err)
		case r.Skipped != "":
			t.Logf("skip %s: %s", r.Name, r.Skipped)
		default:
			t.Logf("ok   %s", r.Name)
		}
	})
	if err != nil {
		t.Errorf("%v", err)
	}
}

type suite struct {
	argv     []string
	info     driver.Info
	patience time.Duration
}

func newSuite(ctx context.Context, argv []string) (*suite, error) {
	if len(argv) == 0 {
		return nil, errors.New("no plugin was named")
	}
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	s := &suite{argv: append([]string{path}, argv[1:]...), patience: defaultPatience}
	if s.info, err = describe(ctx, s.argv); err != nil {
		return nil, err
	}
	if !bytes.Contains(s.info.Sample, []byte(placeholder)) {
		return nil, fmt.Errorf("%s reports no sample config that holds %s, so no task can be run on it", argv[0], placeholder)
	}
	return s, nil
}

// describe asks a plugin for its Info. The host asks that of plugin files only,
// so argv is made into one.
func describe(ctx context.Context, argv []string) (driver.Info, error) {
	dir, err := os.MkdirTemp("", "drivertest")
	if err != nil {
		return driver.Info{}, err
	}
	defer os.RemoveAll(dir)

	launcher := filepath.Join(dir, "reconcile-driver-"+driverName)
	script := "#!/bin/sh\nexec"
	for _, arg := range argv {
		script += " " + quote(arg)
	}
	if err := writeProgram(launcher, script+"\n"); err != nil {
		return driver.Info{}, err
	}
	h := host.New(host.Config{PluginDir: dir})
	defer h.Close()
	info, err := h.Info(ctx, driverName)
	if err != nil {
		return driver.Info{}, errors.New(strings.ReplaceAll(err.Error(), launcher, argv[0]))
	}
	return info, nil
}

// quote makes a string one word for the shell.
func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

func (s *suite) run(ctx context.Context, c check) Result {
	if c.skip != nil {
		if why := c.skip(s.info.Capabilities); why != "" {
			return Result{Name: c.name, Skipped: why}
		}
	}
	b, err := newBench(ctx, s)
	if err != nil {
		return Result{Name: c.name, Err: err}
	}
	c.run(b)
	b.close()
	return Result{Name: c.name, Err: b.err}
}
