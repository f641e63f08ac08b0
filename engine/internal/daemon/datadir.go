package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// lockPatience is how long a run waits for a command, such as `var put`, to let go of the
// data directory.
const lockPatience = 15 * time.Second

// openDir opens the data directory. It gives up early if another engine is serving it.
func (r *runner) openDir(ctx context.Context) (*datadir.Dir, error) {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	var told sync.Once
	for {
		dir, err := r.config.OpenDir()
		locked, ok := errors.AsType[*datadir.LockedError](err)
		if !ok {
			return dir, err
		}
		err = fmt.Errorf("%w; stop that one, or pass another --data-dir", err)
		if (control.Client{DataDir: r.config.DataDir}).Listens(ctx) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-r.config.Stop:
			return nil, err
		default:
			told.Do(func() {
				r.env.Log.Warn("waiting for another reconcile to let go of the data directory", "pid", locked.PID)
			})
		}
	}
}
