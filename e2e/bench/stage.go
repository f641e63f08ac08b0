package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	patience = 3 * time.Minute

	// probeScript is the task that everyone runs: one process that writes a byte when
	// it has started and at each SIGHUP, and otherwise sleeps on a pipe.
	probeScript = `exec 3<>%[1]s/never 4>%[1]s/news
trap 'printf h >&4' HUP
printf s >&4
while :; do read _ <&3; done
`
)

// stage is a folder for one trial, and every process that is started in it.
type stage struct {
	ctx     context.Context
	dir     string
	probe   string
	news    *os.File
	started []*exec.Cmd
	spawned []int
	err     error // the first of write's
}

// onStage runs a trial, and then ends all that it started.
func (b *bench) onStage(trial func(*stage) error) error {
	dir, err := os.MkdirTemp(b.dir, "stage")
	if err != nil {
		return err
	}
	s := &stage{ctx: b.ctx, dir: dir, probe: filepath.Join(dir, "probe.sh")}
	s.write("probe.sh", fmt.Sprintf(probeScript, dir))
	if err := exec.Command("mkfifo", s.path("news"), s.path("never")).Run(); err != nil {
		return err
	}
	if s.news, err = os.OpenFile(s.path("news"), os.O_RDWR, 0); err != nil {
		return err
	}
	stop := context.AfterFunc(b.ctx, func() { _ = s.news.SetReadDeadline(time.Now()) })
	defer stop()
	// The folder stays until the end of the run: ext4 is slow to reuse the inodes of
	// files that were just deleted, which would be charged to the next trial.
	err = errors.Join(trial(s), s.err, s.close())
	return errors.Join(err, exec.Command("sync").Run())
}

// timed is onStage for a trial that returns its time.
func (b *bench) timed(trial func(*stage) (time.Duration, error)) func() (time.Duration, error) {
	return func() (d time.Duration, err error) {
		err = b.onStage(func(s *stage) (err error) {
			d, err = trial(s)
			return err
		})
		return d, err
	}
}

func (s *stage) path(name string) string { return filepath.Join(s.dir, name) }

func (s *stage) write(name, text string) {
	err := errors.Join(os.MkdirAll(filepath.Dir(s.path(name)), 0o755), os.WriteFile(s.path(name), []byte(text), 0o755))
	if s.err == nil {
		s.err = err
	}
}

func (s *stage) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "TMPDIR=" + s.dir}
	return cmd
}

func (s *stage) start(argv ...string) (*exec.Cmd, error) {
	cmd := s.command(argv...)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.started = append(s.started, cmd)
	return cmd, nil
}

// spawn is start that keeps no descriptor for the process, as each later fork would
// have to copy it.
func (s *stage) spawn(argv ...string) error {
	cmd := s.command(argv...)
	if err := cmd.Start(); err != nil {
		return err
	}
	s.spawned = append(s.spawned, cmd.Process.Pid)
	return cmd.Process.Release()
}

// spawnProbes times the start of n probes that nothing supervises.
func (s *stage) spawnProbes(n int) (time.Duration, error) {
	return s.until(n, 's', func() (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = s.spawn("/bin/sh", s.probe)
		}
		return err
	})
}

// until times an action up to the moment that n probes have written a byte.
func (s *stage) until(n int, want byte, action func() error) (time.Duration, error) {
	began := time.Now()
	if err := action(); err != nil {
		return 0, err
	}
	got, err := s.hear(n)
	if err != nil {
		return 0, err
	}
	took := time.Since(began)
	if bytes.Count(got, []byte{want}) != n {
		return 0, fmt.Errorf("tasks wrote %q where only %q was due", got, want)
	}
	return took, nil
}

// hear returns the next n bytes that probes write.
func (s *stage) hear(n int) ([]byte, error) {
	if err := errors.Join(s.news.SetReadDeadline(time.Now().Add(patience)), s.ctx.Err()); err != nil {
		return nil, err
	}
	got := make([]byte, n)
	if k, err := io.ReadFull(s.news, got); err != nil {
		return nil, fmt.Errorf("%d of %d tasks answered: %w", k, n, err)
	}
	return got, nil
}

// launch times a command up to the start of n probes.
func (s *stage) launch(n int, argv ...string) (time.Duration, error) {
	return s.until(n, 's', func() error {
		_, err := s.start(argv...)
		return err
	})
}

// poll waits for a condition.
func (s *stage) poll(what string, every time.Duration, condition func() bool) error {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(every) {
		if s.ctx.Err() != nil || time.Now().After(deadline) {
			return errors.New("gave up waiting until " + what)
		}
	}
	return nil
}

// processes returns what runs from the stage, by its folder or its environment:
// the probes, and what supervises them.
func (s *stage) processes() (probes, supervisors []int) {
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil {
			continue
		}
		cwd, _ := os.Readlink("/proc/" + e.Name() + "/cwd")
		switch {
		case !strings.HasPrefix(cwd+"/", s.dir+"/") && !strings.Contains(proc(pid, "environ"), s.dir):
		case strings.HasPrefix(proc(pid, "cmdline"), "/bin/sh\x00"+s.probe):
			probes = append(probes, pid)
		default:
			supervisors = append(supervisors, pid)
		}
	}
	return probes, supervisors
}

// proc reads a file of a process, which is empty if the process has gone.
func proc(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

// memory returns the proportional set size of all but the probes, in MiB, a moment
// after they have started.
func (s *stage) memory() float64 {
	time.Sleep(2 * time.Second)
	return s.mebibytes("Pss")
}

// mebibytes adds up a field of smaps_rollup over all but the probes.
func (s *stage) mebibytes(field string) float64 {
	_, supervisors := s.processes()
	var total float64
	for _, pid := range supervisors {
		_, rest, _ := strings.Cut(proc(pid, "smaps_rollup"), "\n"+field+":")
		var kB float64
		_, _ = fmt.Sscan(rest, &kB) // one that has gone counts for nothing
		total += kB / 1024
	}
	return total
}

// cpu returns the time that every thread of all but the probes has run.
func (s *stage) cpu() time.Duration {
	_, supervisors := s.processes()
	var total time.Duration
	for _, pid := range supervisors {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, thread := range threads {
			var ran time.Duration
			_, _ = fmt.Sscan(proc(pid, "task/"+thread.Name()+"/schedstat"), &ran)
			total += ran
		}
	}
	return total
}

func (s *stage) close() error {
	for range 100 {
		probes, supervisors := s.processes()
		if len(probes)+len(supervisors) == 0 {
			for _, cmd := range s.started {
				_ = cmd.Wait() // it was killed
			}
			for _, pid := range s.spawned {
				if p, err := os.FindProcess(pid); err == nil {
					_, _ = p.Wait()
				}
			}
			return s.news.Close()
		}
		for _, pid := range append(supervisors, probes...) {
			if p, err := os.FindProcess(pid); err == nil {
				_, _ = p.Kill(), p.Release()
			}
		}
		time.Sleep(50 * time.Millisecond)
	}
	return errors.New("processes are left in " + s.dir)
}
