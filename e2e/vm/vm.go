// Package vm tests the built binary in a Debian guest under qemu, for what a test on
// the host cannot show: systemd, Docker Engine, a reboot and a power cut. Run it with
// `make test-vm`.
//
// The tests run on the host. The guest has no network, and they reach it through a
// [Shell] on a serial port.
package vm

import (
	"errors"
	"os/exec"
	"strings"
)

// Greeting is what the guest sends once it serves a [Shell].
const Greeting = "ready\n"

// Shell runs scripts in the guest, as a net/rpc service.
type Shell struct{}

// Script is a program for bash, which ends at the first command that fails.
type Script struct{ Text, Stdin string }

// Result is how a script ended.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Run runs a script to its end.
func (Shell) Run(script Script, result *Result) error {
	var stdout, stderr strings.Builder
	cmd := exec.Command("/bin/bash", "-eu", "-o", "pipefail", "-c", script.Text)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "RECONCILE_DATA_DIR=/var/lib/reconcile"}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(script.Stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return err
	}
	*result = Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	return nil
}
