package vm

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

var image = flag.String("image", "", "run the tests, on the guest that make-image wrote to this `folder`")

// patience bounds every wait. No test passes by its running out.
const patience = 4 * time.Minute

// work has the programs that were built for the guest, and the disks.
var work string

func TestMain(m *testing.M) {
	flag.Parse()
	if *image == "" {
		os.Exit(m.Run())
	}
	var err error
	if work, err = os.MkdirTemp("", "reconcile-vm"); err == nil {
		err = onHost("go", "build", "-o", work, "../../cmd/reconcile", "./agent")
	}
	code := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	dropShared()
	_ = os.RemoveAll(work)
	os.Exit(code)
}

// forGuest makes go build a program that runs in the guest.
var forGuest = []string{"CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64"}

func onHost(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), forGuest...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// The ways to boot, as arguments to the kernel.
const (
	// With norandmaps, qemu need not translate a program again each time that it runs.
	always = "root=/dev/nvme0n1 rootfstype=ext4 rootwait rw console=ttyS0 quiet panic=-1 apparmor=0 " +
		"norandmaps mitigations=off init_on_alloc=0 cryptomgr.notests no_timer_check"

	withSystemd = "systemd.wants=agent.service systemd.mask=getty.target"

	// Left alone, ext4 commits every 5 s and flushes a file that is renamed over another,
	// which would hide most missing calls of fsync.
	unforgiving = "noauto_da_alloc,commit=600"
	bare        = "init=/usr/local/bin/bare-init rootflags=" + unforgiving
)

// machine is an emulated computer with two disks: a copy of the image, and an empty one.
type machine struct {
	dir string

	// These are of the latest boot.
	qemu  *exec.Cmd
	off   chan struct{}
	shell *rpc.Client
}

func newMachine(t *testing.T) *machine {
	t.Helper()
	if *image == "" {
		t.Skip("this needs a guest: run `make test-vm`")
	}
	dir, err := os.MkdirTemp(work, "machine")
	must.NoError(t, err)
	m := &machine{dir: dir}
	must.NoError(t, onHost("cp", "--sparse=always", filepath.Join(*image, "disk"), m.path("root")))
	must.NoError(t, onHost("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", m.path("spare"), "64M"))
	m.add(t, filepath.Join(work, "reconcile"), "/usr/local/bin/reconcile")
	m.add(t, filepath.Join(work, "agent"), "/usr/local/bin/agent")
	m.add(t, "testdata/bare-init", "/usr/local/bin/bare-init")
	m.add(t, "testdata/witness", "/usr/local/bin/witness")
	m.add(t, "testdata/agent.service", "/etc/systemd/system/agent.service")
	return m
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

// add copies a file of the host to the disk, before the first boot.
func (m *machine) add(t *testing.T, from, to string) {
	t.Helper()
	cmd := exec.Command("debugfs", "-w", "-f", "-", m.path("root"))
	cmd.Stdin = strings.NewReader(fmt.Sprintf("cd %q\nwrite %q %q\n", filepath.Dir(to), from, filepath.Base(to)))
	output, err := cmd.CombinedOutput()
	must.NoError(t, err)
	must.StrContains(t, string(output), "Allocated inode") // debugfs exits 0 after an error
}

// boot turns the machine on, and returns once it takes scripts.
func (m *machine) boot(t *testing.T, how string) {
	t.Helper()
	// The kernel has NVMe built in, so it needs no initrd. What the guest has written to
	// a disk is in the host's page cache, and outlives qemu with no flush on the host.
	qemu := exec.Command("qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64,+rdrand", "-m", "1024",
		"-nodefaults", "-display", "none", "-nic", "none", "-no-reboot",
		"-serial", "file:console", "-serial", "stdio",
		"-drive", "id=root,file=root,format=raw,if=none,cache=unsafe",
		"-drive", "id=spare,file=spare,format=raw,if=none,cache=unsafe",
		"-device", "nvme,serial=disks", "-device", "nvme-ns,drive=root,nsid=1", "-device", "nvme-ns,drive=spare,nsid=2",
		"-kernel", filepath.Join(*image, "kernel"),
		"-append", always+" "+how)
	qemu.Dir, qemu.Stderr = m.dir, os.Stderr
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	in, err := qemu.StdinPipe()
	must.NoError(t, err)
	out, err := qemu.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, qemu.Start())
	off := make(chan struct{})
	m.qemu, m.off = qemu, off
	go func() {
		_ = qemu.Wait()
		close(off)
	}()

	defer time.AfterFunc(patience, m.cutPower).Stop()
	greeting := make([]byte, len(Greeting))
	_, _ = io.ReadFull(out, greeting)
	must.Eq(t, Greeting, string(greeting), must.Sprint("the guest did not boot:\n", m.console()))
	m.shell = rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{out, in})
}

func (m *machine) console() string {
	text, _ := os.ReadFile(m.path("console")) // only for a failure's message
	return string(text)
}

// cutPower loses all that the guest has not written to its disks.
func (m *machine) cutPower() {
	if m.qemu != nil {
		_ = m.qemu.Process.Kill() // it may be off already
		<-m.off
	}
}

func (m *machine) discard() {
	m.cutPower()
	_ = os.RemoveAll(m.dir)
}

var errOff = errors.New("the guest is off")

// run returns what a script printed. Its error is errOff if no answer came.
func (m *machine) run(script Script) (string, error) {
	var result Result
	select {
	case call := <-m.shell.Go("Shell.Run", script, &result, nil).Done:
		if errors.As(call.Error, new(rpc.ServerError)) {
			return "", call.Error
		} else if call.Error != nil {
			return "", fmt.Errorf("%w: %w", errOff, call.Error)
		}
	case <-time.After(patience):
		return "", fmt.Errorf("%s\nhas not ended after %s", script.Text, patience)
	}
	stdout := strings.TrimSpace(result.Stdout)
	if result.Status != 0 {
		return stdout, fmt.Errorf("%s\nexited with status %d:\n%s%s", script.Text, result.Status, result.Stdout, result.Stderr)
	}
	return stdout, nil
}
