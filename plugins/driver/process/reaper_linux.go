package process

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/lineage"
)

// reaper kills trees of processes. All who ask while it is reading /proc share
// the next reading, so a thousand exits cost a few readings.
type reaper struct {
	log      hclog.Logger
	requests chan *search

	mu      sync.Mutex
	running map[int]struct{} // sessions of live tasks, which hold no other's processes
}

// search is a question to the reaper, and then its answer.
type search struct {
	tree  tree
	found []stat
	err   error
	done  chan struct{}
}

func newReaper(log hclog.Logger) *reaper {
	return &reaper{log: log, requests: make(chan *search), running: make(map[int]struct{})}
}

// spare says whether a session is that of a live task.
func (r *reaper) spare(session int, live bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if live {
		r.running[session] = struct{}{}
	} else {
		delete(r.running, session)
	}
}

func (r *reaper) spared(session int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, ok := r.running[session]
	return ok
}

// find returns the processes of a tree, with any zombies among them.
func (r *reaper) find(ctx context.Context, t tree) ([]stat, error) {
	s := &search{tree: t, done: make(chan struct{})}
	select {
	case r.requests <- s:
		<-s.done
		return s.found, s.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// kill returns when no process of the tree is left that may be killed.
func (r *reaper) kill(ctx context.Context, t tree) {
	// Each round may miss a process that was forked during it.
	for {
		found, searchErr := r.find(ctx, t)
		killed, err := r.killAll(ctx, found)
		if err = errors.Join(searchErr, err); err != nil && ctx.Err() == nil {
			r.log.Warn("cannot yet end a task's processes", "error", err)
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		} else if !killed {
			return
		}
	}
}

// killAll kills processes, and waits for each: the next round cannot find one
// that was known only by its parent.
func (r *reaper) killAll(ctx context.Context, found []stat) (killed bool, err error) {
	var dying []stat
	for _, st := range found {
		err = cmp.Or(ifAlive(st, func(h *proc.Handle) error {
			if err := h.Signal(unix.SIGKILL); err == nil {
				dying = append(dying, st)
			} else if !errors.Is(err, proc.ErrNoProcess) {
				r.log.Warn("cannot kill a process of a task", "pid", st.pid, "error", err)
			}
			return nil
		}), err)
	}
	for _, st := range dying {
		err = cmp.Or(ifAlive(st, func(h *proc.Handle) error { return h.Wait(ctx) }), err)
	}
	return len(dying) > 0, err
}

// ifAlive holds a process just for the call, as a tree can outnumber descriptors.
func ifAlive(st stat, use func(*proc.Handle) error) error {
	h, err := openProcess(st.pid, st.start)
	if errors.Is(err, proc.ErrNoProcess) {
		return nil
	} else if err != nil {
		return err
	}
	defer h.Close()
	if h.Exited() {
		return nil
	}
	return use(h)
}

func (r *reaper) run(ctx context.Context) {
	for {
		var batch []*search
		select {
		case s := <-r.requests:
			batch = append(batch, s)
		case <-ctx.Done():
			return
		}
		for more := true; more; {
			select {
			case s := <-r.requests:
				batch = append(batch, s)
			default:
				more = false
			}
		}
		err := r.scan(batch)
		for _, s := range batch {
			s.err = err
			close(s.done)
		}
	}
}

// scan answers searches. Where nothing is found, as is usual, it reads no
// process's files.
func (r *reaper) scan(batch []*search) error {
	byMark, bySession := make(map[lineage.Mark][]*search), make(map[int][]*search)
	for _, s := range batch {
		if s.tree.mark.Valid() {
			byMark[s.tree.mark.Task()] = append(byMark[s.tree.mark.Task()], s)
		}
		bySession[s.tree.session] = append(bySession[s.tree.session], s)
	}
	pids, err := listProcesses()
	if err != nil {
		return err
	}

	var others []int
	found := false
	for _, pid := range pids {
		// Session 0 holds kernel threads, and what entered the namespace from outside.
		session, err := unix.Getsid(pid)
		if err != nil || session == 0 || bySession[session] == nil && r.spared(session) {
			continue
		}
		m, claimed := markOf(pid), false
		for _, s := range slices.Concat(byMark[m.Task()], bySession[session]) {
			if n := len(s.found); n > 0 && s.found[n-1].pid == pid || !s.tree.holds(pid, session, m) {
				continue
			}
			st, err := readStat(pid)
			if errors.Is(err, proc.ErrNoProcess) {
				break
			} else if err != nil {
				return err
			}
			// Asked again, in case the stat is that of the pid's next owner.
			if now, err := unix.Getsid(pid); err == nil && s.tree.holds(pid, now, markOf(pid)) {
				s.found, claimed, found = append(s.found, st), true, true
			}
		}
		if !claimed {
			others = append(others, pid)
		}
	}
	for _, s := range batch {
		others = s.addSeen(others)
		found = found || len(s.found) > 0
	}
	if found {
		addDescendants(batch, others)
	}
	return nil
}

// addSeen takes from others the processes that were found before, and returns the rest.
func (s *search) addSeen(others []int) []int {
	for _, seen := range s.tree.seen {
		if i := slices.Index(others, seen.pid); i >= 0 {
			if now, err := readStat(seen.pid); err == nil && now.start == seen.start {
				s.found, others = append(s.found, now), slices.Delete(others, i, i+1)
			}
		}
	}
	return others
}

// addDescendants finds the processes that shed both mark and session, as su and
// sudo can make them do.
func addDescendants(batch []*search, others []int) {
	children := make(map[int][]stat)
	for _, pid := range others {
		if st, err := readStat(pid); err == nil {
			children[st.parent] = append(children[st.parent], st)
		}
	}
	for _, s := range batch {
		for i := 0; i < len(s.found); i++ {
			parent := s.found[i]
			if len(children[parent.pid]) == 0 {
				continue
			}
			// A parent that has its pid now had it when the children were read.
			if now, err := readStat(parent.pid); err == nil && now.start == parent.start {
				s.found = append(s.found, children[parent.pid]...)
				delete(children, parent.pid)
			}
		}
	}
}

func listProcesses() ([]int, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	pids := make([]int, 0, len(names))
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}
