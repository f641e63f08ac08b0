// Package external is the external driver, whose tasks stand for services that others
// start. It finds a service by its systemd unit or its pid file, tells it of changes,
// and never ends it.
package external

import (
	"errors"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
)

type config struct {
	Unit           *string       `json:"unit"`
	PIDFile        *string       `json:"pid_file"`
	RestartCommand []string      `json:"restart_command"`
	Timeout        time.Duration `json:"timeout"` // of a reload or a restart
}

const (
	// defaultTimeout leaves systemd its own 90 s to stop a unit, and as long to start it.
	defaultTimeout = 3 * time.Minute

	// maxTimeout is within what the engine waits for a call.
	maxTimeout = 20 * time.Minute
)

// Plugin returns the driver.
func Plugin() driver.Plugin {
	return driver.Plugin{
		Info: driver.Info{
			Name:         "external",
			Version:      "1.0.0",
			Capabilities: driver.Capabilities{External: true, Signals: true, Scripts: true, Run: true},
			Options:      driver.OptionsOf[config](),
			CheckConfig: func(task driver.Task) error {
				_, err := configOf(task)
				return err
			},
			Requirements: []driver.Requirement{
				{Action: driver.ActionSignal, Options: []string{"pid_file", "unit"}},
				{Action: driver.ActionReload, Options: []string{"unit"}},
				{Action: driver.ActionRestart, Options: []string{"restart_command", "unit"}},
			},
		},
		Open: open,
	}
}

var (
	serviceName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w:.\\-]+(@[\w:.\\@-]+)?$`) })
	otherUnit   = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\.(socket|target|timer|mount|automount|swap|path|slice|scope|device)$`)
	})
)

func configOf(task driver.Task) (config, error) {
	c := config{Timeout: defaultTimeout}
	if err := task.Decode(&c); err != nil {
		return c, err
	}
	var problems []error
	check := func(wrong bool, option, problem string) {
		if wrong {
			problems = append(problems, driver.BadOption(option, "%s", problem))
		}
	}
	if c.Unit != nil {
		check(!serviceName().MatchString(*c.Unit) || otherUnit().MatchString(*c.Unit), "unit", `it is not the name of a service, such as "nginx.service"`)
		check(c.PIDFile != nil, "pid_file", "a service is found by its unit or by its pid file, so keep one")
		c.Unit = new(strings.TrimSuffix(*c.Unit, ".service") + ".service")
	}
	check(c.PIDFile != nil && !path.IsAbs(*c.PIDFile), "pid_file", "it is not an absolute path")
	if c.RestartCommand != nil {
		check(len(c.RestartCommand) == 0 || c.RestartCommand[0] == "", "restart_command", "it is empty")
		check(c.PIDFile == nil, "restart_command", "it is for a service with a pid_file")
	}
	check(c.Timeout <= 0 || c.Timeout > maxTimeout, "timeout", "it must be above 0 and at most 20m")
	return c, errors.Join(problems...)
}
