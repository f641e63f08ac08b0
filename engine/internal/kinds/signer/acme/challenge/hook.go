package challenge

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

const (
	hookTime = 2 * time.Minute

	// maxKept is how much of a command's output is searched for credentials, and maxQuoted
	// how much of that goes in its error.
	maxKept   = 64 << 10
	maxQuoted = 400
)

// hook edits a zone by the user's command.
type hook struct {
	command string

	// forbidden has the engine's own folders, where tasks can write.
	forbidden []string

	// volumes returns the other folders where they can.
	volumes func() taskdir.Writable
}

// hookRunning lets one command run at a time, as many providers' interfaces replace a whole
// record or zone.
var hookRunning sync.Mutex

func (h *hook) add(ctx context.Context, p Proof) error    { return h.run(ctx, "present", p) }
func (h *hook) remove(ctx context.Context, p Proof) error { return h.run(ctx, "cleanup", p) }

func (h *hook) check() error {
	if slices.ContainsFunc(h.forbidden, func(dir string) bool { return taskdir.Encloses(dir, h.command) }) {
		return fmt.Errorf("%s is in the data directory, where a task could change it; move it elsewhere", h.command)
	}
	if volume := h.volumes().Holder(h.command); volume != "" {
		return fmt.Errorf("%s is in the host volume %s, where a task could change it; move it elsewhere", h.command, volume)
	}
	if _, err := exec.LookPath(h.command); err != nil {
		return fmt.Errorf("cannot run %s: %s", h.command, fault.Cause(errors.Unwrap(err)))
	}
	// For these the kernel would say that the file does not exist, or is no program.
	switch line := firstLine(h.command); {
	case strings.HasPrefix(line, "\ufeff"):
		return fmt.Errorf("cannot run %s, as it starts with a byte order mark; save it without one", h.command)
	case strings.HasPrefix(line, "#!") && strings.HasSuffix(line, "\r\n"):
		return fmt.Errorf("cannot run %s, as its lines end in CRLF; save it with LF", h.command)
	}
	return nil
}

// firstLine returns "" for a program that cannot be read, which may run all the same.
func firstLine(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadSlice('\n')
	return string(line)
}

func (h *hook) run(ctx context.Context, verb string, p Proof) error {
	if err := h.check(); err != nil {
		return err
	}
	hookRunning.Lock()
	defer hookRunning.Unlock()
	ctx, cancel := context.WithTimeout(ctx, hookTime)
	defer cancel()

	var stderr tail
	cmd := exec.CommandContext(ctx, h.command, verb, p.Record, p.digest())
	cmd.Dir, cmd.Env = filepath.Dir(h.command), slices.DeleteFunc(os.Environ(), isEngines)
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	cancelAsGroup(cmd)
	err := cmd.Run()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = errors.New("it did not end in time")
	}
	if said := quote(string(stderr), cmd.Env); said != "" {
		err = fmt.Errorf("%w: %q", err, said)
	}
	return fmt.Errorf("%s %s %s: %w", filepath.Base(h.command), verb, p.Record, err)
}

// credential finds a variable that is likely to hold a DNS provider's key.
var credential = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?is)^\w*(?:token|key|secret|pass|auth|cred)\w*=(.{6,})$`)
})

// quote returns the end of a command's output on one line, less the credentials that it was given.
func quote(output string, env []string) string {
	for _, variable := range env {
		if m := credential().FindStringSubmatch(variable); m != nil {
			output = strings.ReplaceAll(output, m[1], "(hidden)")
		}
	}
	return strings.Join(strings.Fields(strings.ToValidUTF8(output[max(0, len(output)-maxQuoted):], "")), " ")
}

// isEngines reports whether a variable is meant for the engine alone.
func isEngines(variable string) bool {
	return slices.ContainsFunc([]string{"RECONCILE_", "NOMAD_VAR_", "VAULT_TOKEN=", "CONSUL_HTTP_TOKEN=", "ETCDCTL_", "NOTIFY_SOCKET="},
		func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(b []byte) (int, error) {
	*t = append(*t, b...)
	*t = (*t)[max(0, len(*t)-maxKept):]
	return len(b), nil
}
