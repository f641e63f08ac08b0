package daemon

import (
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// owedConfirmation stands for an action that was taken, and has yet to show on a port.
const owedConfirmation = "confirmation"

// unconfirmed has what is wrong with each certificate that a port does not present.
type unconfirmed map[loop.Address]error

func unconfirmedIn(views []loop.View) unconfirmed {
	found := unconfirmed{}
	for _, v := range views {
		if c, ok := v.Output.(*resource.Confirmation); ok && v.Err != nil && found[c.Of] == nil {
			found[c.Of] = v.Err
		}
	}
	return found
}

// mark makes such a certificate stale, and keeps its task owed.
func (u unconfirmed) mark(r api.Resource) api.Resource {
	address := loop.Address(r.Address)
	if err := u[address]; err != nil && r.State == api.Ready {
		r.State, r.Reason, r.Error = api.Stale, string(event.Unconfirmed), err.Error()
	} else if err != nil && r.Error != "" {
		r.Error += "; " + err.Error()
	}
	for certificate := range u {
		if certificate.Task() == address && len(r.Owed) == 0 {
			if r.Owed = []string{owedConfirmation}; r.Error == "" {
				r.Reason = string(event.Unconfirmed)
			}
		}
	}
	return r
}
