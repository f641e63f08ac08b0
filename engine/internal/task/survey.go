package task

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// surveyTime is how long a start-up waits for its drivers. One that takes longer
// is asked again by each task.
const surveyTime = 3 * time.Second

// Survey gives every stored process back to its driver, and returns the tasks
// that run, or may. It writes nothing to the store.
func (s *Supervisor) Survey(ctx context.Context) (live []loop.Address, err error) {
	addresses, err := s.Env.Store.Addresses(RecordPrefix)
	if err = errors.Join(err, s.loadRules()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(16)
	alive, lost, known := make([]bool, len(addresses)), make([]bool, len(addresses)), map[string]bool{}
	for i, address := range addresses {
		r, _, err := loadRecord(s.Env.Store, address)
		if err != nil {
			return nil, errors.Join(err, group.Wait())
		}
		if r.Turn != nil && r.Run == s.Env.Run {
			s.Turns.Resume(*r.Turn)
		}
		if r.Leftover != nil {
			known[r.Leftover.ID] = true
		}
		if r.Process != nil {
			known[r.Process.ID] = true
			s.ports.set(address, nil, r.Process)
			group.Go(func() error {
				status, err := s.look(ctx, address, r.Process)
				alive[i] = status.Exit == nil && !errors.Is(err, driver.ErrGone)
				lost[i] = !alive[i] && !r.Process.StartedAt.IsZero() && (status.Exit == nil || exit(*status.Exit).lost())
				return nil
			})
		}
	}
	_ = group.Wait() // none fails
	if s.unrecorded, err = s.ProcessFiles.others(known, s.BootID); err != nil {
		return nil, err
	}
	s.runsUnrecorded, s.lost, s.live = map[loop.Address]bool{}, map[loop.Address]bool{}, map[loop.Address]bool{}
	for _, f := range s.unrecorded {
		if status, err := s.look(ctx, f.Address, unknownProcess(f.ref)); status.Exit == nil && !errors.Is(err, driver.ErrGone) {
			live, s.runsUnrecorded[f.Address] = append(live, f.Address), true
		}
	}
	for i, address := range addresses {
		if alive[i] {
			live = append(live, address)
		} else if lost[i] {
			s.lost[address] = true
		}
	}
	for _, address := range live {
		s.live[address.Instance()] = true
	}
	return live, nil
}

// instanceWasLost reports whether what a prestart or poststart task did is likely undone,
// and its main tasks are to start again: the machine has rebooted, or all of a service's
// processes have gone as if it had.
func (n *node) instanceWasLost() bool {
	t := n.def.Task
	rebooted := n.record.EndedIn != "" && n.record.EndedIn != n.sup.BootID
	return n.def.Initial && !n.sup.live[n.address.Instance()] && slices.ContainsFunc(t.Group.Tasks, func(other *jobspec.Task) bool {
		address := n.address.TaskNamed(other.Name)
		if other.Lifecycle.Hook != jobspec.Main {
			return false
		}
		main, _, err := loadRecord(n.env.Store, address)
		return err == nil && !main.Ended && (rebooted || (n.sup.lost[address] && t.Job.Type == jobspec.Service))
	})
}
