package docker

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/shells"
	"github.com/reconcile/reconcile/plugins/signals"
)

// process is a process of a container, as the host's /proc shows it.
type process struct {
	pid, parent int
	inner       string // its pid in the container
	handled     uint64 // the signals that it catches, or blocks in order to wait for them
	zombie      bool
}

// signalWrapped signals the programs below a main process that is a shell with no trap for
// the signal. As process 1 that shell would never get it, and below an init it would die
// and take the container with it. The result waits for those programs, and is nil if
// there are none.
func (t *task) signalWrapped(ctx context.Context, signal string) (await func(context.Context)) {
	number, err := strconv.Atoi(signal)
	if err != nil {
		number = int(signals.Number(signal))
	}
	if number <= 0 || number == int(unix.SIGKILL) || !t.init && !shells.Runs(t.pid) || !(handle{Container: t.container, PID: t.pid}).runs() {
		return nil
	}
	all, bit := listProcesses(), uint64(1)<<(number-1)
	var programs []process
	for _, p := range all {
		if isMain := !t.init && p.pid == t.pid || t.init && p.parent == t.pid; isMain && p.handled&bit == 0 {
			programs = append(programs, handlersBelow(p, all, bit)...)
		}
	}
	if len(programs) == 0 {
		return nil
	}
	args := []string{strconv.Itoa(number)}
	for _, p := range programs {
		args = append(args, p.inner)
	}
	if _, err := t.helper(ctx, `kill -"$0" "$@"`, args...); err != nil {
		return nil
	}
	return func(ctx context.Context) {
		for ctx.Err() == nil && slices.ContainsFunc(programs, process.runs) {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

// handlersBelow returns the nearest processes that handle a signal, looking through shells only.
func handlersBelow(parent process, all []process, bit uint64) (handlers []process) {
	if !shells.Runs(parent.pid) {
		return nil
	}
	for _, p := range all {
		switch {
		case p.parent != parent.pid || p.zombie:
		case p.handled&bit != 0:
			handlers = append(handlers, p)
		default:
			handlers = append(handlers, handlersBelow(p, all, bit)...)
		}
	}
	return handlers
}

func (p process) runs() bool {
	now := readProcess("/proc/" + strconv.Itoa(p.pid) + "/status")
	return now.inner == p.inner && !now.zombie
}

func listProcesses() (all []process) {
	files, _ := filepath.Glob("/proc/[0-9]*/status") // the pattern is valid
	for _, file := range files {
		if p := readProcess(file); p.inner != "" {
			all = append(all, p)
		}
	}
	return all
}

// readProcess returns the zero process for one that has ended.
func readProcess(status string) (p process) {
	text, _ := os.ReadFile(status)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "State:":
			p.zombie = words[1] == "Z"
		case "Pid:":
			p.pid, _ = strconv.Atoi(words[1])
		case "PPid:":
			p.parent, _ = strconv.Atoi(words[1])
		case "NSpid:":
			p.inner = words[len(words)-1]
		case "SigBlk:", "SigCgt:":
			set, _ := strconv.ParseUint(words[1], 16, 64)
			p.handled |= set
		}
	}
	return p
}
