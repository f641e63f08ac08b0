// Package exec is the exec driver: raw_exec, confined by Landlock and seccomp,
// with no privileges and, under root, as an unprivileged user.
package exec

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/process"
)

type config struct {
	Command string   `json:"command" driver:"required"`
	Args    []string `json:"args"`
	WorkDir string   `json:"work_dir"`

	// Unveil lists further paths, each as MODES:PATH.
	Unveil []string `json:"unveil"`

	// UnixSockets allows Unix sockets to a task that could reach the engine's.
	UnixSockets bool `json:"unix_sockets"`
}

// Plugin returns the driver.
func Plugin() driver.Plugin {
	info := driver.Info{
		Name:         "exec",
		Version:      "1.0.0",
		Capabilities: driver.Capabilities{Mounts: true, SecretsDir: true},
		Confined:     true,
		Options:      driver.OptionsOf[config](),
		CheckConfig:  checkConfig,
		Unsupported:  []string{"cap_add", "cap_drop", "ipc_mode", "pid_mode"},
		Sample:       []byte(`{"command": "/bin/sh", "args": ["-c", "{{script}}"]}`),
	}
	if os.Geteuid() == 0 {
		info.DefaultUser = "nobody"
	}
	return process.Plugin(info, command)
}

func checkConfig(task driver.Task) error {
	cmd, err := command(task)
	if err == nil && cmd.Path == "" {
		return driver.BadOption("command", "it is empty")
	}
	return err
}

func command(task driver.Task) (process.Command, error) {
	var c config
	if err := task.Decode(&c); err != nil {
		return process.Command{}, err
	}
	unveiled, err := parseUnveil(c.Unveil)
	if err != nil {
		return process.Command{}, err
	}
	p := policy{task: task, config: c, unveiled: unveiled}
	p.workloadAPI, _ = lookupEnv(task, "SPIFFE_ENDPOINT_SOCKET")
	cmd := process.Command{Path: c.Command, Args: c.Args, Dir: c.WorkDir, Confine: p.confine, View: p.view}
	// Programs would otherwise try /tmp, which is closed on a host that allows no mounts.
	if _, set := lookupEnv(task, "TMPDIR"); !set {
		cmd.Env = []string{"TMPDIR=" + filepath.Join(task.Dir, "tmp")}
	}
	return cmd, nil
}

func lookupEnv(task driver.Task, name string) (value string, set bool) {
	for _, entry := range task.Env {
		if value, set = strings.CutPrefix(entry, name+"="); set {
			return value, true
		}
	}
	return "", false
}
