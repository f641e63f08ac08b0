package process

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
)

const maxLinks = 40 // as in Linux

type mountKind int

const (
	bound   mountKind = iota // asked for by a Bind, or one of the task's directories
	entry                    // of a copied folder
	link                     // an entry that is a symbolic link
	scratch                  // the last three are each a new tmpfs
	cover                    // holds only the way to the mounts below it
	copied                   // a cover that also has the entries of the host's folder
)

type mount struct {
	kind   mountKind
	source string // the host's path, or a link's text
	file   bool
	attr   unix.MountAttr
}

func (m *mount) inMemory() bool { return m.kind >= scratch }

// mountTable is a mount namespace that is yet to be made, by targets that hold no links.
type mountTable map[string]*mount

// holding returns the mount in which a path lies, or nil for the host's own.
func (t mountTable) holding(path string) (target string, m *mount) {
	for target = path; t[target] == nil && target != filepath.Dir(target); {
		target = filepath.Dir(target)
	}
	return target, t[target]
}

// onHost returns the host's name for a path that holds no links, or "" if it has none.
func (t mountTable) onHost(path string) string {
	switch target, m := t.holding(path); {
	case m == nil || m.kind == link:
		return path
	case m.inMemory():
		return ""
	default:
		return filepath.Join(m.source, strings.TrimPrefix(path, target))
	}
}

// resolve follows the links in a path as the process would, but for those that it
// distrusts. The path need not exist.
func (t mountTable) resolve(path string, distrust func(hostPath string) bool) (string, error) {
	at, todo := "/", strings.Split(path, "/")
	for links := 0; len(todo) > 0; {
		next := filepath.Join(at, todo[0])
		todo = todo[1:]
		host := t.onHost(next)
		text, err := os.Readlink(host)
		switch {
		case err != nil:
			at = next
			continue
		case distrust(host):
			return "", fmt.Errorf("%s is a link that a task may have made", host)
		case links == maxLinks:
			return "", unix.ELOOP
		case filepath.IsAbs(text):
			at = "/"
		}
		links, todo = links+1, append(strings.Split(text, "/"), todo...)
	}
	return at, nil
}

// stat is [os.Stat] as the process would call it.
func (t mountTable) stat(path string) (fs.FileInfo, error) {
	path, err := t.resolve(path, func(string) bool { return false })
	if err != nil {
		return nil, err
	}
	return os.Stat(t.onHost(path))
}

func (t mountTable) layout() *Layout {
	l := new(Layout)
	for _, target := range slices.Sorted(maps.Keys(t)) {
		if kind := t[target].kind; kind == scratch {
			l.Scratch = append(l.Scratch, target)
		} else if kind == copied {
			l.Copies = append(l.Copies, target)
		}
	}
	return l
}

// planner works out the mounts for one process.
type planner struct {
	mounts mountTable
	user   *syscall.Credential

	// closedAbove returns a folder that the user cannot pass, and that is to be covered.
	closedAbove func(path string) string

	// writable holds the folders of the host that the task can change, its own first.
	writable []string
}

// layOut returns the mounts that give a process a view, and that lead it to its own
// directories even through a folder that is closed to its user, as /root is to nobody.
func layOut(spec driver.Task, view View, user *syscall.Credential, confined bool) (mountTable, error) {
	p := planner{mounts: mountTable{}, user: user, closedAbove: func(string) string { return "" }}
	if user != nil && os.Geteuid() == 0 && (user.Uid != 0 || confined) {
		// An access control list may open a folder, and then covering it would take
		// something from a process that no sandbox keeps out of it.
		p.closedAbove = func(path string) string {
			return closedAbove(path, user, func(dir string) bool { return !confined && hasACL(dir) })
		}
	}
	var requests []request
	for _, dir := range view.Hidden {
		requests = append(requests, request{dir, p.hide})
	}
	for _, dir := range view.Scratch {
		requests = append(requests, request{dir, func(target string) error { return p.place(target, &mount{kind: scratch}) }})
	}
	for _, dir := range []string{spec.Dir, spec.AllocDir, spec.SecretsDir} {
		if dir == "" {
			continue
		}
		source, err := filepath.EvalSymlinks(dir)
		if err != nil {
			return nil, err
		}
		p.writable = append(p.writable, source)
		for _, path := range slices.Compact([]string{source, dir}) {
			requests = append(requests, request{path, func(target string) error { return p.keep(target, source) }})
		}
	}
	for _, b := range view.Binds {
		m, err := p.bind(b)
		if err != nil {
			return nil, fatalf("cannot mount %s: %w", b.Target, err)
		}
		requests = append(requests, request{b.Target, func(target string) error { return p.place(target, m) }})
	}
	err := p.grantAll(requests)
	if err == nil && !slices.IsSortedFunc(requests, byTarget) {
		// A link, such as /var/run, may have led a later mount above an earlier one.
		err = p.grantAll(requests)
	}
	if err != nil {
		return nil, err
	}
	return p.mounts, nil
}

// request is for a mount, which grant adds once the target's links have been followed.
type request struct {
	target string
	grant  func(target string) error
}

// byTarget puts a folder before what is in it.
func byTarget(a, b request) int { return strings.Compare(a.target, b.target) }

// grantAll fills the table afresh, and replaces each target by where its links led.
func (p *planner) grantAll(requests []request) error {
	clear(p.mounts)
	slices.SortStableFunc(requests, byTarget)
	for i, r := range requests {
		target, err := p.mounts.resolve(r.target, p.planted)
		if err == nil {
			err = r.grant(target)
		}
		if err != nil {
			return fatalf("cannot mount %s: %w", r.target, err)
		}
		requests[i].target = target
	}
	return nil
}

// changeable returns the folder that the task can change and that holds a path of the host, or "".
func (p *planner) changeable(path string) string {
	if i := slices.IndexFunc(p.writable, func(dir string) bool { return within(path, dir) }); i >= 0 {
		return p.writable[i]
	}
	return ""
}

func (p *planner) planted(link string) bool { return p.changeable(link) != "" }

func (p *planner) bind(b Bind) (*mount, error) {
	source, err := mountTable(nil).resolve(b.Source, p.planted)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	m := &mount{source: source, file: !info.IsDir()}
	if b.ReadOnly {
		m.attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	} else {
		p.writable = append(p.writable, source)
	}
	if b.NoExec {
		m.attr.Attr_set |= unix.MOUNT_ATTR_NOEXEC
	}
	if b.Propagation == driver.Private {
		m.attr.Propagation = unix.MS_PRIVATE
	}
	return m, nil
}

func (p *planner) hide(target string) error {
	if info, err := os.Stat(target); err == nil && info.IsDir() && p.mounts.onHost(target) == target {
		return p.place(target, &mount{kind: cover})
	}
	return nil
}

// keep mounts a folder only if the process would not reach it otherwise.
func (p *planner) keep(target, source string) error {
	if p.mounts.onHost(target) == source && p.inTheWay(target) == "" {
		return nil
	}
	return p.place(target, &mount{source: source})
}

// inTheWay returns a closed folder of the host that the process would have to pass.
func (p *planner) inTheWay(target string) string {
	if _, m := p.mounts.holding(target); m != nil && m.kind != entry {
		return ""
	}
	return p.closedAbove(target)
}

// place adds a mount, and sees to it that there is something to mount it on.
func (p *planner) place(target string, m *mount) (err error) {
	if target == "/" {
		return errors.New("it leads to /")
	}
	if closed := p.inTheWay(target); closed != "" {
		p.mounts[closed] = &mount{kind: cover}
	}
	if host := p.mounts.onHost(target); host != "" && p.mounts[target] == nil {
		var info fs.FileInfo
		switch info, err = os.Stat(host); {
		case errors.Is(err, fs.ErrNotExist):
			err = p.makeRoom(target, host, m.file)
		case err == nil && info.IsDir() == m.file:
			err = errors.New("of it and its source, only one is a folder")
		}
	}
	p.mounts[target] = m
	return err
}

// makeRoom provides a mount point that the host lacks.
func (p *planner) makeRoom(target, host string, file bool) error {
	if top := p.changeable(host); top != "" {
		return p.makeMountPoint(top, strings.TrimPrefix(host, top+"/"), file)
	}
	if above, m := p.mounts.holding(target); m != nil && m.kind == bound {
		return fmt.Errorf("%s is read-only, so %s must exist", above, host)
	}
	for {
		host = filepath.Dir(host)
		entries, err := os.ReadDir(host)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		p.mounts[host] = &mount{kind: copied}
		for _, e := range entries {
			path := filepath.Join(host, e.Name())
			m := &mount{kind: entry, source: path, file: !e.IsDir()}
			if e.Type() == fs.ModeSymlink {
				if m.source, err = os.Readlink(path); err != nil {
					continue // it has gone
				}
				m.kind = link
			}
			if p.mounts[path] == nil {
				p.mounts[path] = m
			}
		}
		return nil
	}
}

// makeMountPoint makes a path in a folder where the task can put links, as its user would.
func (p *planner) makeMountPoint(top, rel string, file bool) error {
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	var at string
	for name := range strings.SplitSeq(rel, "/") {
		var made *os.File
		if at = filepath.Join(at, name); at == rel && file {
			made, err = root.OpenFile(at, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
		} else if err = root.Mkdir(at, 0o700); err == nil {
			made, err = root.Open(at + "/.")
		}
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		if p.user != nil {
			_ = made.Chown(int(p.user.Uid), int(p.user.Gid)) // the mode lets it pass in any case
		}
		if err := errors.Join(made.Chmod(0o755), made.Close()); err != nil {
			return err
		}
	}
	return nil
}
