package task

import (
	"cmp"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// An input with confirm blocks counts as taken only while each of their ports presents it.
// Their nodes keep the time. They ask for an action to be repeated by naming when it was
// taken, so the request lapses by itself once that has been done.

// confirmation is what the ports of an input show, taken together.
type confirmation struct {
	presented bool

	// repeat is the time of the action that is to be taken again, as a restart if restart is set.
	repeat  time.Time
	restart bool
}

func confirmationOf(p *loop.Pass, in *resource.Input, v *resource.Value) confirmation {
	all := confirmation{presented: true}
	for i := range in.Confirms {
		c := loop.Observe[resource.Confirmation](p, in.ConfirmAddress(i)).Value
		current := c != nil && v != nil && c.Version == v.Version
		if all.presented = all.presented && current && c.Presented; current && !c.Repeat.IsZero() {
			all.repeat, all.restart = c.Repeat, all.restart || c.Restart
		}
	}
	return all
}

// delivery returns the last that the process was told of an input.
func (p *process) delivery(address loop.Address) resource.Delivery {
	had := p.Given[address]
	if had.At.Before(p.StartedAt) {
		had.At = p.StartedAt
	}
	return resource.Delivery{Version: had.Version, At: had.At}
}

// toRepeat returns an input as it is owed again, if its last action has come to nothing.
func (p *process) toRepeat(in input) (input, bool) {
	if in.ports.repeat.IsZero() || !in.ports.repeat.Equal(p.delivery(in.Address).At) {
		return in, false
	}
	again, value := *in.Input, *in.current.Value
	if again.Change.Splay = 0; in.ports.restart {
		again.Change = jobspec.ChangeMode{Mode: jobspec.ModeRestart}
	}
	value.Chain = event.ChainOf(event.Unconfirmed.Because(in.Address.Below(in.Address.Task()) + " is not confirmed"))
	in.Input, in.current.Value, in.again = &again, &value, true
	return in, true
}

// noteAction records when the inputs that are to be confirmed were acted on.
func (p *process) noteAction(inputs []input, at time.Time) {
	for _, in := range inputs {
		if had := p.Given[in.Address]; len(in.Confirms) > 0 {
			had.At = at
			p.Given[in.Address] = had
		}
	}
}

// describeDeliveries tells the nodes that confirm what the process has been given.
func (d *decision) describeDeliveries() {
	proc, delivered := d.record.Process, map[loop.Address]resource.Delivery{}
	for _, in := range d.inputs {
		if len(in.Confirms) > 0 && proc != nil {
			delivered[in.Address] = proc.delivery(in.Address)
		}
	}
	if len(delivered) > 0 {
		d.pass.status.Delivered = delivered
	}
}

// stillPresented returns marks for the keys that a port may present a leaf of, beyond those of
// the current inputs. Until it is seen to present the current one, that is any key of its
// signer, and of the signer of the last that it did. The port of a service that was let go of
// is not seen at all.
func (d *decision) stillPresented() (marks []resource.Mark) {
	proc := cmp.Or(d.record.Process, d.released())
	if proc == nil || proc.Down != "" {
		return nil
	}
	for _, in := range d.inputs {
		if len(in.Confirms) == 0 || in.current.Value == nil {
			continue
		}
		var signers []loop.Address
		for _, m := range in.current.Value.Marks {
			if m.Role == resource.Uses {
				signers = append(signers, m.Subject)
			}
		}
		had := proc.Given[in.Address]
		if !in.ports.presented || d.record.Process == nil {
			for _, signer := range slices.Concat(signers, had.Signers) {
				marks = append(marks, resource.Mark{Subject: signer, Role: resource.Uses})
			}
		} else if !slices.Equal(had.Signers, signers) && had.Version != 0 {
			had.Signers, d.dirty = signers, true
			proc.Given[in.Address] = had
		}
	}
	return marks
}
