package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

// optional matches the packages behind ACME, the Workload API, systemd units and the web view.
const optional = `(?:acme|miekg/dns|spiffe|dbus|html/template|/ui\b)`

func TestUnusedFeaturesCostNoGoroutineSocketOrStartUpWork(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", "identity {}\ncertificate \"c\" {}")))
	cmd := s.command("run", "job.hcl")
	cmd.Env = append(cmd.Environ(), "GODEBUG=inittrace=1", "GOTRACEBACK=all")
	r := s.startCommand(cmd)
	s.quiesce(theTask)

	// Each socket is a Unix one, and none is in the task's directory.
	proc := fmt.Sprint("/proc/", cmd.Process.Pid)
	unix, err := os.ReadFile(proc + "/net/unix")
	must.NoError(t, err)
	descriptors, _ := filepath.Glob(proc + "/fd/*")
	must.SliceNotEmpty(t, descriptors)
	for _, fd := range descriptors {
		target, _ := os.Readlink(fd)
		if inode, ok := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:["); ok && !strings.Contains(string(unix), " "+inode) {
			// It may be a client's, which came or went since the table was read.
			s.eventually("the engine has only Unix sockets", func() bool {
				now, _ := os.Readlink(fd)
				return now != target || strings.Contains(s.read(proc+"/net/unix"), " "+inode)
			})
		}
	}
	secrets, err := os.ReadDir(s.taskPath(theTask, "secrets"))
	must.NoError(t, err)
	for _, e := range secrets {
		must.NotEq(t, fs.ModeSocket, e.Type(), must.Sprint(e.Name()))
	}

	r.signal(syscall.SIGABRT) // Go prints every goroutine
	r.wait()
	start, stacks, _ := strings.Cut(r.output(), "SIGABRT")
	must.StrContains(t, stacks, "loop.(*Loop).Run")
	must.SliceEmpty(t, regexp.MustCompile(`(?m)^(?:created by )?[\w./-]*`+optional+`.*`).FindAllString(stacks, -1))

	// Go runs a linked package's initialisers whatever the job. Allocations measure their work with no clock.
	allocations := 0
	for _, m := range regexp.MustCompile(`init \S*`+optional+`.* (\d+) allocs`).FindAllStringSubmatch(start, -1) {
		n, _ := strconv.Atoi(m[1])
		allocations += n
	}
	must.Between(t, 1, allocations, 600)
}
