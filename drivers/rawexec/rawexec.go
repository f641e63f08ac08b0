// Package rawexec is the raw_exec driver, which runs a command with no isolation.
package rawexec

import (
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/process"
)

type config struct {
	Command string   `json:"command" driver:"required"`
	Args    []string `json:"args"`
	WorkDir string   `json:"work_dir"`
}

// Plugin returns the driver.
func Plugin() driver.Plugin {
	return process.Plugin(driver.Info{
		Name:         "raw_exec",
		Version:      "1.0.0",
		Capabilities: driver.Capabilities{SecretsDir: true},
		Options:      driver.OptionsOf[config](),
		CheckConfig:  checkConfig,
		Unsupported:  []string{"cgroup_v1_override", "cgroup_v2_override", "denied_envvars", "oom_score_adj"},
		Sample:       []byte(`{"command": "/bin/sh", "args": ["-c", "{{script}}"]}`),
	}, command)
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
	err := task.Decode(&c)
	return process.Command{Path: c.Command, Args: c.Args, Dir: c.WorkDir}, err
}
