//go:build !linux

package template

import (
	"os/exec"

	"github.com/reconcile/reconcile/engine/internal/taskdir"
)

// isolate does nothing here, where no job is run.
func isolate(*exec.Cmd, taskdir.Owner) {}
