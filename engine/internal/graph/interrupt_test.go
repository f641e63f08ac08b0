package graph

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/plugins/driver"
)

const scripted, leader loop.Address = "j/g.0/scripted", "j/g.0/leader"

// scriptedJob has a task that is owed a signal and then a script when value changes.
func scriptedJob(value string, led bool) string {
	return fmt.Sprintf(`job "j" {
  group "g" {
    task "leader" {
      driver = "d"
      leader = %[2]t
      restart { attempts = 0 }
    }
    task "scripted" {
      driver = "d"
      template {
        destination = "local/a"
        data        = %[1]q
        change_mode = "signal"
      }
      template {
        destination = "local/b"
        data        = %[1]q
        change_mode = "script"
        change_script { command = "hang" }
      }
    }
  }
}`, value, led)
}

// slowDriver's scripts never end by themselves, and its signals wait for signalled.
type slowDriver struct {
	signalled chan struct{}

	mu               sync.Mutex
	exits            map[string]*driver.Exit // by ID
	signals, scripts int
}

func (d *slowDriver) Start(context.Context, driver.Task) (driver.Status, error) {
	return driver.Status{PID: 1, StartedAt: time.Now()}, nil
}

func (d *slowDriver) Recover(_ context.Context, id string, _ []byte) (driver.Status, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return driver.Status{PID: 1, Exit: d.exits[id]}, nil
}

func (d *slowDriver) Signal(context.Context, string, string) error {
	d.count(&d.signals, 1)
	<-d.signalled
	return nil
}

func (d *slowDriver) Script(ctx context.Context, _ string, _ []string, _ time.Duration) (driver.ScriptResult, error) {
	d.count(&d.scripts, 1)
	<-ctx.Done()
	return driver.ScriptResult{}, ctx.Err()
}

func (d *slowDriver) Stop(_ context.Context, id, _ string, _ time.Duration) error {
	d.end(id)
	return nil
}

func (*slowDriver) Forget(context.Context, string) error { return nil }

func (d *slowDriver) count(n *int, more int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	*n += more
	return *n
}

func (d *slowDriver) end(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.exits[id] = &driver.Exit{Code: 1, At: time.Now()}
}

func (d *slowDriver) ended(id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.exits[id] != nil
}

// lockedDisk lets passes that run at once share a disk in memory.
type lockedDisk struct {
	*resourcetest.Disk
	mu sync.Mutex
}

func (d *lockedDisk) Put(dir taskdir.Dir, files taskdir.Files) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Disk.Put(dir, files)
}

func (d *lockedDisk) Remove(dir taskdir.Dir, files taskdir.Files) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Disk.Remove(dir, files)
}

func (*lockedDisk) Admit(taskdir.Dir, taskdir.Process, []taskdir.Files) error { return nil }

func (*lockedDisk) Stage(taskdir.Dir, taskdir.File) (string, func(), error) {
	return "", func() {}, nil
}

func (*lockedDisk) DropSecrets(taskdir.Dir) error { return nil }

// scriptScene is a running scriptedJob, whose task is in the middle of its signal.
type scriptScene struct {
	*Graph
	driver *slowDriver
	ids    map[loop.Address]string // of each task's first process
}

// elapse lets all that is due in the next minute happen, on the clock of a synctest bubble.
func elapse() { <-time.After(time.Minute) }

func newScriptScene(t *testing.T, led bool) *scriptScene {
	t.Helper()
	w := resourcetest.New(t)
	w.Env.Now, w.Env.Publish, w.Env.Files = time.Now, func(event.Event) {}, &lockedDisk{Disk: w.Disk}
	d := &slowDriver{signalled: make(chan struct{}), exits: map[string]*driver.Exit{}}
	g := New(w.Env, Config{
		DataDir: "/data", IssuerKeyTTL: 24 * time.Hour, Driver: func(string) task.Driver { return d },
		// Others get to run between each pass of the leader and the moment that its result shows.
		OnPass: func(address loop.Address) {
			if address == leader {
				<-time.After(time.Millisecond)
			}
		},
	})
	must.NoError(t, g.Restore(t.Context()))
	apply(t, g, scriptedJob("one", led))
	var running sync.WaitGroup
	running.Go(func() { g.Loop.Run(t.Context()) })
	t.Cleanup(running.Wait)
	elapse()

	s := &scriptScene{Graph: g, driver: d, ids: map[loop.Address]string{}}
	for _, v := range g.Loop.Views() {
		if state, ok := v.Output.(*resource.TaskState); ok {
			s.ids[v.Address] = state.ProcessID
		}
	}
	apply(t, g, scriptedJob("two", led))
	elapse()
	must.Eq(t, 1, d.count(&d.signals, 0))
	return s
}

func (s *scriptScene) endLeader() {
	s.driver.end(s.ids[leader])
	s.Tasks.Changed("d", s.ids[leader])
}

func TestStopIsNotHeldUpByAScriptWheneverItsCauseComes(t *testing.T) {
	causes := map[string]func(*testing.T, *scriptScene){
		"its leader ends": func(_ *testing.T, s *scriptScene) { s.endLeader() },
		"it is stopped by hand": func(t *testing.T, s *scriptScene) {
			must.NoError(t, s.Tasks.SetStopped(task.Selector{Job: "j", Group: "g", Task: "scripted"}, true))
		},
		"it is restarted by hand": func(t *testing.T, s *scriptScene) {
			s.Tasks.Ask(t.Context(), task.Request{Verb: task.Restart}, scripted)
		},
		"it leaves the job": func(t *testing.T, s *scriptScene) {
			apply(t, s.Graph, "job \"j\" {\ngroup \"g\" {\ntask \"other\" { driver = \"d\" }\n}\n}")
		},
	}
	for name, cause := range causes {
		t.Run(name+" just before the script", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScriptScene(t, true)
				cause(t, s)
				elapse()
				close(s.driver.signalled)
				elapse()
				must.True(t, s.driver.ended(s.ids[scripted]))
				must.Eq(t, 0, s.driver.count(&s.driver.scripts, 0))
			})
		})
		t.Run(name+" during the script", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScriptScene(t, true)
				close(s.driver.signalled)
				elapse()
				must.Eq(t, 1, s.driver.count(&s.driver.scripts, 0))
				cause(t, s)
				elapse()
				must.True(t, s.driver.ended(s.ids[scripted]))
				must.Eq(t, 1, s.driver.count(&s.driver.scripts, 0))
			})
		})
	}
}

func TestScriptGivesWayToALeaderThatAReloadNames(t *testing.T) {
	for name, endsFirst := range map[string]bool{"which has ended": true, "which ends later": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScriptScene(t, false)
				close(s.driver.signalled)
				if elapse(); endsFirst {
					s.endLeader()
					elapse()
				}
				apply(t, s.Graph, scriptedJob("two", true))
				elapse()
				must.Eq(t, endsFirst, s.driver.ended(s.ids[scripted]))
				s.endLeader()
				elapse()
				must.True(t, s.driver.ended(s.ids[scripted]))
				must.Eq(t, 1, s.driver.count(&s.driver.scripts, 0))
			})
		})
	}
}
