package driver

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// Controller is a [Driver] with [Capabilities.External] that can ask whatever manages a
// service to act on it.
type Controller interface {
	// Reload has the service read its files again, and returns once that has been tried.
	// It returns ErrGone if the service is down, and never starts it.
	Reload(ctx context.Context, id string) error

	// Restart replaces the service's process, and returns once a new one runs. It also
	// starts a service that is down, so that a restart which failed can be tried again.
	Restart(ctx context.Context, id string) error
}

// Action is a change_mode that acts on a process.
type Action string

// The actions that a [Requirement] can be about.
const (
	ActionSignal  Action = "signal"
	ActionReload  Action = "reload"
	ActionRestart Action = "restart"
)

// Requirement says that an action works only in a task whose config sets one of some options.
type Requirement struct {
	Action  Action
	Options []string
}

// Lacks returns the options of which a config must set one for an action to work, or nil
// if it works as things are.
func (i Info) Lacks(action Action, config []byte) []string {
	at := slices.IndexFunc(i.Requirements, func(r Requirement) bool { return r.Action == action })
	if at < 0 {
		return nil
	}
	var set map[string]*json.RawMessage
	_ = json.Unmarshal(config, &set) // a config that is no object sets nothing
	if options := i.Requirements[at].Options; !slices.ContainsFunc(options, func(name string) bool { return set[name] != nil }) {
		return options
	}
	return nil
}

func encodeRequirements(all []Requirement) (out []*wire.Requirement) {
	for _, r := range all {
		out = append(out, &wire.Requirement{Action: string(r.Action), Options: r.Options})
	}
	return out
}

func (s *server) Reload(ctx context.Context, req *wire.ReloadRequest) (*wire.ReloadResponse, error) {
	return new(wire.ReloadResponse), s.control(req.GetId(), func(c Controller) error { return c.Reload(ctx, req.GetId()) })
}

func (s *server) Restart(ctx context.Context, req *wire.RestartRequest) (*wire.RestartResponse, error) {
	return new(wire.RestartResponse), s.control(req.GetId(), func(c Controller) error { return c.Restart(ctx, req.GetId()) })
}

func (s *server) control(id string, do func(Controller) error) error {
	return s.call(id, func(d Driver) error {
		controller, ok := d.(Controller)
		if !ok {
			return Errorf(ErrUnsupported, "driver %s cannot reload or restart a service", s.plugin.Info.Name)
		}
		return do(controller)
	})
}
