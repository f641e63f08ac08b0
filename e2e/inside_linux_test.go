package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/engine/api"
)

func TestExecPassesStreamsAndStatusAndEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", "count = 2\n"+witness("w", "env {\n A = \"b\"\n}")))
	engine := s.start("run", "job.hcl")
	dir := s.awaitState("j/g.1/w", api.Running).Dir

	must.StrContains(t, s.exits(1, "exec", "w", "--", "true"), "could be any of: j/g.0/w, j/g.1/w")
	must.Eq(t, "b "+dir+" [] [\xff] [--help]\n", s.exits(9, "exec", "g.1/w", "--", "sh", "-c", `echo "$A $PWD [$0] [$1] [$2]" >&2; exit 9`, "", "\xff", "--help"))
	s.exits(128+15, "exec", "g.1/w", "--", "sh", "-c", "kill $$")
	must.StrContains(t, s.exits(1, "exec", "g.1/w", "--", "no-such-program"), "no-such-program")
	must.Eq(t, "x -h --data-dir y\n", s.do("exec", "g.1/w", "--data-dir", ".reconcile", "sh", "-c", `echo "$0 $*"`, "x", "-h", "--data-dir", "y"))
	must.Eq(t, "-h\n", s.do("exec", "g.1/w", "echo", "-h"))

	input := bytes.Repeat([]byte("\x00\xff\n"), 1<<20)
	for command, want := range map[string][]byte{"cat": input, "head -c 3": input[:3]} {
		cmd := s.command("exec", "g.1/w", "--", "sh", "-c", command)
		cmd.Stdin = bytes.NewReader(input)
		output, err := cmd.Output()
		must.NoError(t, err)
		must.True(t, bytes.Equal(want, output))
	}

	flood := func() (*os.Process, int) {
		cmd := s.command("exec", "g.1/w", "--", "sh", "-c", "echo $$; exec yes")
		output, err := cmd.StdoutPipe()
		must.NoError(t, err)
		must.NoError(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		var pid int
		_, err = fmt.Fscanln(output, &pid)
		must.NoError(t, err)
		return cmd.Process, pid
	}
	caller, pid := flood()
	must.NoError(t, caller.Kill())
	s.eventually("the command ends with its caller", func() bool { return !alive(pid) })
	flood()
	s.do("stop")
	must.Eq(t, 0, engine.wait())
}

func TestExecAtATerminalGetsOneOfTheSameSize(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("w", "")))
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/w", api.Running)

	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must.NoError(t, err)
	defer keyboard.Close()
	fd := int(keyboard.Fd())
	must.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must.NoError(t, err)
	terminal, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must.NoError(t, err)
	defer terminal.Close()
	must.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 30, Col: 100}))
	before, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	must.NoError(t, err)

	cmd := s.command("exec", "w", "--", "sh", "-c", "trap 'stty size' WINCH; trap 'exit 5' INT; stty size; while :; do sleep 5 & wait $!; done")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = terminal, terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must.NoError(t, cmd.Start())
	screen := &run{site: s}
	go func() { _, _ = io.Copy(screen, keyboard) }()
	screen.expect("30 100", 1)
	must.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 120}))
	screen.expect("40 120", 1)
	_, err = keyboard.WriteString("\x03")
	must.NoError(t, err)
	must.EqError(t, cmd.Wait(), "exit status 5")
	after, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	must.NoError(t, err)
	must.Eq(t, before, after)
}

func TestLogsOfManyTasksComeInOrderOfTime(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", "count = 2\n"+shellTask("w", "trap 'echo out' USR1; trap 'echo err >&2' USR2; echo up; while :; do sleep 5 & wait $!; done", "")))
	r := s.start("run", "job.hcl")
	r.expect("| up", 2)
	for i, step := range []string{"g.1/w USR2", "g.0/w USR1", "g.1/w USR1", "g.0/w USR2"} {
		s.do(strings.Fields("signal " + step)...)
		s.eventually("it has written", func() bool { return r.count("| out")+r.count("| err") > i })
	}
	must.StrHasSuffix(t, "up\nj/g.1/w | err\nj/g.0/w | out\nj/g.1/w | out\nj/g.0/w | err\n", s.do("logs", "--since", "1h", "j"))
	must.Eq(t, "up\nerr\nout\n", s.do("logs", "g.1"))
	stamp := regexp.MustCompile(`(?m)^(\S+Z) out$`).FindStringSubmatch(s.do("logs", "--timestamps", "g.1/w"))
	must.Len(t, 2, stamp)
	must.Eq(t, "j/g.1/w | out\nj/g.0/w | err\n", s.do("logs", "--since", stamp[1], "w"))

	s.write("job.hcl", strings.Replace(s.read("job.hcl"), "count = 2", "count = 1", 1))
	s.do("reload", "--wait")
	s.eventually("the instance is forgotten", func() bool { return s.status()["j/g.1/w"].Kind == "" })
	must.StrHasPrefix(t, "up\nerr\nout\n", s.do("logs", "g.1/w"))
	must.StrNotContains(t, s.do("logs", "w"), "j/g.1/w")
}

// No service manager is started: the test sends the signals that the unit names.
func TestExampleUnitKeepsTheTasksOnRestartAndStopsThemOnStop(t *testing.T) {
	t.Parallel()
	unit := operateSource(t, "examples/systemd/reconcile.service")
	setting := func(name string) string {
		_, rest, _ := strings.Cut(unit, "\n"+name+"=")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	must.Eq(t, "process", setting("KillMode"))
	must.Eq(t, "", setting("ExecStop"))
	must.StrContains(t, unit, "\nAfter=docker.service\n")
	s := newSite(t)
	s.write("jobs/job.hcl", oneGroup("", witness("w", "")))
	command := strings.Fields(strings.NewReplacer("/etc/reconcile/", "", "/run/", "", ":4650", ":0").Replace(setting("ExecStart")))[1:]

	r := s.start(command...)
	s.quiesce("j/g.0/w")
	pid := s.status()["j/g.0/w"].PID
	r.signal(unix.SignalNum(setting("RestartKillSignal")))
	must.Eq(t, 0, r.wait())
	r = s.start(command...)
	must.Eq(t, pid, s.awaitState("j/g.0/w", api.Running).PID)

	r.signal(unix.SignalNum(setting("KillSignal")))
	must.Eq(t, 0, r.wait())
	must.Len(t, 1, s.journal("j/g.0/w", "TERM"))
	must.SliceEmpty(t, s.processes())
}
