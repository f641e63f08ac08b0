package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// Verb is what an operator asks of a task.
type Verb int

// The verbs.
const (
	Restart Verb = iota + 1 // its process is replaced; a task that has ended starts
	Roll                    // the same, in its turn
	Start                   // a task that has ended or given up starts, and any other is left alone
	Signal
)

// Request is one command to one task.
type Request struct {
	Verb   Verb
	Signal string
}

// request is a [Request] that a pass is to answer. It is never left for a later pass.
type request struct {
	Request
	answered bool
	err      error
}

// Ask puts a request to tasks, and returns a channel for the answer of each. Nil says that
// it is done, or is stored and will be. An error says that it will not be, but for a
// signal whose driver did not reply. A request that has not been taken up when ctx ends
// is withdrawn.
func (s *Supervisor) Ask(ctx context.Context, r Request, tasks ...loop.Address) []<-chan error {
	restarts := r.Verb == Restart || r.Verb == Roll
	if restarts {
		// All at once, so that each knows of the others and they keep their order.
		s.markAsked(+1, tasks...)
	}
	answers := make([]<-chan error, len(tasks))
	for i, address := range tasks {
		var n *node
		var at int
		answers[i] = s.Loop.Do(ctx, address, loop.Call{
			Before: func(of loop.Node) error {
				if n, _ = of.(*node); n == nil || n.def == nil || (n.def.Leaving != NotDismissed && r.Verb != Signal) {
					return errors.New("it is not a task of a loaded job")
				}
				at, n.incoming = len(n.incoming), append(n.incoming, request{Request: r})
				return nil
			},
			After: func(passErr error) error {
				if at < len(n.pass.requests) && n.pass.requests[at].answered {
					return n.pass.requests[at].err
				}
				return passErr
			},
			Finally: func() {
				if restarts {
					s.markAsked(-1, address)
				}
			},
		})
	}
	if r.Verb == Restart {
		s.interruptScripts(func(d *Definition) bool { return slices.Contains(tasks, d.Task.Address) })
	}
	return answers
}

// markAsked counts the restarts that have been asked of tasks, and not answered.
func (s *Supervisor) markAsked(by int, tasks ...loop.Address) {
	s.mu.Lock()
	if s.asked == nil {
		s.asked = map[loop.Address]int{}
	}
	var waiters []loop.Address
	for _, address := range tasks {
		if s.asked[address] += by; s.asked[address] == 0 {
			delete(s.asked, address)
			waiters = append(waiters, s.awaitingAnswer[address]...)
			delete(s.awaitingAnswer, address)
		}
	}
	s.mu.Unlock()
	s.Loop.Poke(waiters...)
}

// restartAsked reports whether a task has a restart to answer, and has by woken once it has.
func (s *Supervisor) restartAsked(task, by loop.Address) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked[task] == 0 {
		return false
	}
	if s.awaitingAnswer == nil {
		s.awaitingAnswer = map[loop.Address][]loop.Address{}
	}
	s.awaitingAnswer[task] = append(s.awaitingAnswer[task], by)
	return true
}

// answer settles the open requests that a predicate picks.
func (d *decision) answer(err error, picks func(Request) bool) (picked []Request) {
	for i := range d.pass.requests {
		if r := &d.pass.requests[i]; !r.answered && picks(r.Request) {
			r.answered, r.err, picked = true, err, append(picked, r.Request)
		}
	}
	return picked
}

func (d *decision) asked(picks func(Request) bool) *request {
	for i, r := range d.pass.requests {
		if !r.answered && picks(r.Request) {
			return &d.pass.requests[i]
		}
	}
	return nil
}

func anyRequest(Request) bool  { return true }
func isSignal(r Request) bool  { return r.Verb == Signal }
func isStart(r Request) bool   { return r.Verb == Start }
func isRestart(r Request) bool { return r.Verb == Restart || r.Verb == Roll }
func wantsUp(r Request) bool   { return r.Verb != Signal }

// takeRequests answers what can be answered at once, and has what it grants stored.
func (d *decision) takeRequests() command {
	r, proc := &d.record, d.record.Process
	if r.state() == stopping {
		d.answer(errors.New("it is being stopped"), isSignal)
	} else if r.state() != running {
		d.answer(errors.New("it is not running"), isSignal)
	}
	if d.asked(wantsUp) == nil {
		return d.dispatch()
	}
	how, _ := d.dismissal(d.def)
	why := d.causeToEnd(d.def)
	switch {
	case d.phase != Running:
		d.answer(engineStopping.Err(), wantsUp)
	case how != NotDismissed:
		d.answer(errors.New("it was stopped by hand; `reconcile start` starts it"), wantsUp)
	case !why.None():
		d.answer(fmt.Errorf("it cannot run, as %s", why.Text), wantsUp)
	case r.state() == running:
		d.answer(nil, isStart)
		if err := d.whyNotRestart(); err != nil {
			d.answer(err, isRestart)
		}
		if lacking := d.lacking(false); len(lacking) > 0 {
			d.answer(fmt.Errorf("not restarted, as it could not start again without %s", lacking[0].Address), isRestart)
		}
	case proc != nil: // it is on its way to a new process as it is
		d.answer(nil, wantsUp)
	}
	asked := d.asked(wantsUp)
	if asked == nil {
		return d.dispatch()
	}
	before := d.clone()
	if d.pass.undo = &before; proc == nil {
		d.revive()
		return storeRequest{}
	}
	proc.Asked, d.dirty = min(cmp.Or(proc.Asked, asked.Verb), asked.Verb), true
	return storeRequest{restarts: true}
}

func (d *decision) requestStored(o outcome) command {
	if o.err != nil {
		d.machine = *d.pass.undo
	}
	d.pass.undo = nil
	d.answer(o.err, wantsUp)
	return d.dispatch()
}
