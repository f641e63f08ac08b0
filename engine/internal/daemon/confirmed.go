package daemon

import (
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// owedConfirmation stands for an action that was taken, and has yet to show on a port.
const owedConfirmation = "confirmation"

// unconfirmed is the certificates that a port does not present, and their tasks.
type unconfirmed struct {
	ports map[loop.Address]loop.View // by certificate, the first of its confirm blocks that fails
	tasks map[loop.Address]bool
}

func unconfirmedIn(views []loop.View) unconfirmed {
	found := unconfirmed{map[loop.Address]loop.View{}, map[loop.Address]bool{}}
	for _, v := range views {
		if c, ok := v.Output.(*resource.Confirmation); ok && v.Err != nil {
			if first, known := found.ports[c.Of]; !known || v.Address < first.Address {
				found.ports[c.Of], found.tasks[c.Of.Task()] = v, true
			}
		}
	}
	return found
}

// mark makes such a certificate stale, and keeps its task owed.
func (u unconfirmed) mark(r api.Resource) api.Resource {
	address := loop.Address(r.Address)
	if err := u.ports[address].Err; err != nil && r.State == api.Ready {
		r.State, r.Reason, r.Error = api.Stale, string(event.Unconfirmed), err.Error()
	} else if err != nil && r.Error != "" {
		r.Error += "; " + err.Error()
	}
	if u.tasks[address] && len(r.Owed) == 0 {
		if r.Owed = []string{owedConfirmation}; r.Error == "" {
			r.Reason = string(event.Unconfirmed)
		}
	}
	return r
}
