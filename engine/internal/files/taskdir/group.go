package taskdir

import (
	"maps"
	"path/filepath"
	"slices"
	"sync"
)

// Group is the tasks that share a folder. They all join before any file is written.
type Group struct {
	mu      sync.Mutex
	members map[string]member
}

type member struct {
	owner     Owner
	container bool
}

// Join adds the task at a path, and returns its directory.
func (g *Group) Join(path string, owner Owner, container bool) Dir {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.members == nil {
		g.members = map[string]member{}
	}
	g.members[path] = member{owner, container}
	return Dir{Path: path, group: g}
}

// Leave takes the task out of its group, which lets its user in no more.
func (d Dir) Leave() {
	d.group.mu.Lock()
	defer d.group.mu.Unlock()
	// Others may be going through the old map.
	d.group.members = maps.Clone(d.group.members)
	delete(d.group.members, d.Path)
}

func (g *Group) current() map[string]member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members
}

// member returns the task as it joined its group. One that joined none runs on the host as owner.
func (d Dir) member(owner Owner) member {
	if d.group == nil {
		return member{owner: owner}
	}
	return d.group.current()[d.Path]
}

func (d Dir) name() string { return filepath.Base(d.Path) }

// guests are those besides a file's owner who are let in.
type guests struct {
	users      []int // sorted
	containers bool
}

func (g guests) none() bool { return len(g.users) == 0 && !g.containers }

func (g *guests) add(user Owner) {
	if i, found := slices.BinarySearch(g.users, user.UID); !found && isGuest(user) {
		g.users = slices.Insert(g.users, i, user.UID)
	}
}

// neighbours returns who shares the task's alloc folder, the task included, and whether
// one of them is a container that was started without [FS.Admit] and so may lack [driver.AllocGroup].
func (d Dir) neighbours(owner Owner) (all guests, unadmitted bool) {
	if d.group == nil {
		all.add(owner)
		return all, false
	}
	for path, m := range d.group.current() {
		if !m.container {
			all.add(m.owner)
			continue
		}
		all.containers = true
		if s := (Dir{Path: path, group: d.group}).standing(); s.exists && !s.InGroup {
			all.add(m.owner)
			unadmitted = unadmitted || !s.admitted
		}
	}
	return all, unadmitted
}
