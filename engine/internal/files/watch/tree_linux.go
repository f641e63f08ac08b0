package watch

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxLinks = 40 // as in the kernel

	// maxRebuilds bounds the chase after a path that changes as fast as it is resolved.
	maxRebuilds = 16

	// everyName is the name of the child that stands for all files of a folder.
	everyName = "/"
)

type kind uint8

const (
	missing kind = iota
	regular
	folder
	link
	special  // a FIFO, socket or device
	contents // the child called everyName
)

// need is what a node must hear from its parent's watch. Each includes those before it.
type need uint8

const (
	needNothing need = iota
	needEntry        // the name comes or goes
	needClose        // a new file of that name is closed
	needWrites       // any file is written to
)

var needEvents = [...]uint32{
	needEntry:  entryEvents,
	needClose:  entryEvents | unix.IN_CLOSE_WRITE,
	needWrites: entryEvents | writeEvents,
}

// node is what was last seen at a path with no links before its last name. It
// lives while it has keys or children, and is replaced rather than updated.
type node struct {
	parent   *node
	name     string
	children map[string]*node
	keys     keySet
	watch    *watch // of a regular file or a folder

	identity
	needs [len(needEvents)]int32 // how many children have each need
	need  need

	empty      bool // a regular file that had no bytes yet
	distrusted bool // known to be out of date
	gone       bool // no longer in the tree
}

// identity changes when a name comes to stand for something else.
type identity struct {
	target string // of a link
	inode  uint64 // of a regular file or a folder
	kind   kind
}

func (n *node) path() string {
	switch {
	case n.parent == nil:
		return "/"
	case n.kind == contents:
		return n.parent.path()
	}
	size := 0
	for at := n; at.parent != nil; at = at.parent {
		size += 1 + len(at.name)
	}
	path := make([]byte, size)
	for at := n; at.parent != nil; at = at.parent {
		size -= 1 + len(at.name)
		path[size] = '/'
		copy(path[size+1:], at.name)
	}
	return string(path)
}

// look returns what is at a path. An error means that it cannot be known.
func look(path string) (id identity, empty bool, err error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return identity{}, false, nil
	} else if err != nil {
		return identity{}, false, err
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return identity{kind: regular, inode: stat.Ino}, stat.Size == 0, nil
	case unix.S_IFDIR:
		return identity{kind: folder, inode: stat.Ino}, false, nil
	case unix.S_IFLNK:
		// If this fails the link has just gone, which verify finds.
		target, _ := os.Readlink(path)
		return identity{kind: link, target: target}, false, nil
	}
	return identity{kind: special}, false, nil
}

func (n *node) stale() bool {
	if n.kind == contents {
		return false
	}
	now, _, _ := look(n.path())
	return n.distrusted || now != n.identity
}

// events returns what the node's own watch must report.
func (n *node) events() uint32 {
	if n.kind == regular {
		return selfEvents | writeEvents
	}
	mask := uint32(selfEvents)
	for need, count := range n.needs {
		if count > 0 {
			mask |= needEvents[need]
		}
	}
	return mask
}

// resolve marks the nodes that a key depends on, and frees those that it no longer does.
func (w *Watcher) resolve(k *key) {
	old := k.marks
	for _, n := range old {
		n.keys.remove(k)
	}
	k.marks = nil
	for _, path := range k.paths {
		w.walk(k, path)
	}
	for _, n := range old {
		w.prune(n)
	}
}

// walk follows one path as the kernel would.
func (w *Watcher) walk(k *key, path string) {
	if w.root == nil {
		w.root = w.grow(nil, "")
	}
	mark := func(n *node) {
		if n.keys.add(k) {
			k.marks = append(k.marks, n)
		}
	}
	at, todo, links := w.root, names(path), 0
	for len(todo) > 0 && at.kind == folder {
		name := todo[0]
		todo = todo[1:]
		if name == ".." {
			if at.parent != nil {
				mark(at)
				w.ask(at, needEntry)
				at = at.parent
			}
			continue
		}
		at = w.child(at, name)
		if at.kind == link && links < maxLinks && at.target != "" {
			links++
			mark(at)
			todo = append(names(at.target), todo...)
			if at.target[0] == '/' {
				at = w.root
			} else {
				at = at.parent
			}
		}
	}

	// A folder with no file of ours in it can be removed, and hears of that itself
	// only when nobody has it open any more. Its parent hears at once.
	switch {
	case at.kind == folder:
		w.ask(at, needEntry)
		if k.folder {
			at = w.child(at, everyName)
		}
	case at.kind == missing && at.parent != nil:
		w.ask(at.parent, needEntry)
		if len(todo) == 0 && !k.folder {
			w.ask(at, needClose)
		}
	}
	mark(at)
}

func names(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}

func (w *Watcher) child(parent *node, name string) *node {
	if n := parent.children[name]; n != nil {
		return n
	}
	n := w.grow(parent, name)
	if parent.children == nil {
		parent.children = map[string]*node{}
	}
	parent.children[name] = n
	return n
}

// grow looks at a name and starts to watch it.
func (w *Watcher) grow(parent *node, name string) *node {
	n := &node{parent: parent, name: name}
	if parent != nil {
		// Parents come first, so that verify rebuilds from the top.
		w.suspect(parent)
	}
	if name == everyName {
		n.kind = contents
		w.ask(n, needWrites)
		return n
	}
	var err error
	if n.identity, n.empty, err = look(n.path()); err == nil && (n.kind == regular || n.kind == folder) {
		err = w.arm(n)
		w.suspect(n)
	} else {
		w.ask(n, needEntry)
	}
	if err != nil {
		w.refused(n, err)
	}
	return n
}

// ask raises what a node hears from its parent.
func (w *Watcher) ask(n *node, need need) {
	if n.parent == nil || n.need >= need {
		return
	}
	n.withdraw()
	n.need = need
	n.parent.needs[need]++
	if err := w.arm(n.parent); err != nil {
		w.refused(n, err)
	}
	w.suspect(n)
}

func (n *node) withdraw() {
	if n.need != needNothing {
		n.parent.needs[n.need]--
		n.need = needNothing
	}
}

// suspect has verify look at a node again.
func (w *Watcher) suspect(n *node) {
	if last := len(w.unverified) - 1; last < 0 || w.unverified[last] != n {
		w.unverified = append(w.unverified, n)
	}
}

// distrust has verify build a node again.
func (w *Watcher) distrust(n *node) {
	n.distrusted = true
	w.suspect(n)
}

// verify closes the gap between looking at a name and watching it.
func (w *Watcher) verify() {
	for round := 0; len(w.unverified) > 0; round++ {
		nodes := w.unverified
		w.unverified = nil
		for _, n := range nodes {
			switch {
			case n.gone || !n.stale():
			case round < maxRebuilds:
				w.rebuild(n, true)
			default:
				w.giveUp(n)
			}
		}
	}
}

// rebuild replaces a node and all below it, and reports the keys that led through
// it. If patient, a key that now ends at a new and empty file waits for its writer.
func (w *Watcher) rebuild(top *node, patient bool) {
	if top == nil || top.gone {
		return
	}
	w.detach(top)
	nodes, keys := []*node{top}, map[*key]struct{}{}
	for i := 0; i < len(nodes); i++ {
		n := nodes[i]
		n.gone = true
		n.keys.each(func(k *key) { keys[k] = struct{}{} })
		for _, child := range n.children {
			nodes = append(nodes, child)
		}
	}
	for k := range keys {
		old := k.marks
		w.resolve(k)
		unwritten := slices.IndexFunc(k.marks, func(n *node) bool { return n.empty && !slices.Contains(old, n) })
		if patient && unwritten >= 0 {
			w.awaitClose(k.marks[unwritten])
		} else {
			w.report(k)
		}
	}
	// Old watches go last: an inode that is in both trees is never unwatched.
	for _, n := range nodes {
		w.release(n)
	}
	w.prune(top.parent)
}

// prune frees a node that nothing depends on, and then its parents.
func (w *Watcher) prune(n *node) {
	for ; n != nil && !n.gone && n.keys.empty() && len(n.children) == 0; n = n.parent {
		w.detach(n)
		w.release(n)
	}
}

func (w *Watcher) detach(n *node) {
	n.gone = true
	if n.parent == nil {
		w.root = nil
		return
	}
	n.withdraw()
	delete(n.parent.children, n.name)
}

func (w *Watcher) release(n *node) {
	w.disarm(n)
	w.stopWaiting(n)
	delete(w.blind, n)
}

// keySet is a set that needs no map for one member, as nearly all have.
type keySet struct {
	first *key
	rest  map[*key]struct{}
}

// add reports whether k is new to the set.
func (s *keySet) add(k *key) bool {
	if _, has := s.rest[k]; has || s.first == k {
		return false
	}
	switch {
	case s.first == nil:
		s.first = k
	case s.rest == nil:
		s.rest = map[*key]struct{}{k: {}}
	default:
		s.rest[k] = struct{}{}
	}
	return true
}

func (s *keySet) remove(k *key) {
	if s.first == k {
		s.first = nil
	}
	delete(s.rest, k)
}

func (s *keySet) empty() bool { return s.first == nil && len(s.rest) == 0 }

func (s *keySet) each(visit func(*key)) {
	if s.first != nil {
		visit(s.first)
	}
	for k := range s.rest {
		visit(k)
	}
}
