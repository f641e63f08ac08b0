package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func fatalf(format string, args ...any) error { return driver.Errorf(driver.ErrFatal, format, args...) }

// prepare works out how to run argv, the task's own or a script's.
func prepare(spec driver.Task, command Command, argv []string) (*program, error) {
	p := &program{argv: argv, env: mergeEnv(spec.Env, command.Env), dir: command.Dir}
	if !filepath.IsAbs(p.dir) {
		p.dir = filepath.Join(spec.Dir, p.dir)
	}
	if slices.ContainsFunc(slices.Concat(argv, []string{p.dir}), hasNUL) {
		return nil, fatalf("the command, an argument or the working directory holds a NUL byte")
	}
	if i := slices.IndexFunc(p.env, hasNUL); i >= 0 {
		name, _, _ := strings.Cut(p.env[i], "=")
		return nil, fatalf("the variable %q holds a NUL byte", name)
	}
	var err error
	if p.path, err = lookPath(argv[0], spec.Dir, p.dir, p.env); err != nil {
		return nil, err
	}
	p.user, err = lookUser(spec.User)
	return p, err
}

func (p *program) confineAndSpawn(ls *lanes, spec driver.Task, command Command, launch Launch) (*proc.Handle, error) {
	if command.Confine != nil {
		if launch.UID = os.Geteuid(); p.user != nil {
			launch.UID = int(p.user.Uid)
		}
		sandbox, err := command.Confine(launch)
		if err != nil {
			return nil, err
		}
		if sandbox.Ruleset != nil {
			defer sandbox.Ruleset.Close()
		}
		p.sandbox = &sandbox
	}
	if p.sandbox != nil && p.user != nil && os.Geteuid() == 0 {
		var err error
		if p.passage, err = openPassage(p.user, []string{spec.Dir, spec.AllocDir}); err != nil {
			return nil, err
		}
		if p.passage != nil {
			defer closeAll(p.passage.mounts)
		}
	}
	return p.spawn(ls)
}

func hasNUL(s string) bool { return strings.IndexByte(s, 0) >= 0 }

// mergeEnv keeps the last entry of each name, as programs disagree on which counts.
func mergeEnv(lists ...[]string) []string {
	var env []string
	index := make(map[string]int)
	for _, entry := range slices.Concat(lists...) {
		name, _, _ := strings.Cut(entry, "=")
		if i, ok := index[name]; ok {
			env[i] = entry
		} else {
			index[name] = len(env)
			env = append(env, entry)
		}
	}
	return env
}

func lookPath(name, taskDir, workDir string, env []string) (string, error) {
	if name == "" {
		return "", fatalf("the command is empty")
	}
	dirs, where := []string{filepath.Join(taskDir, "local"), taskDir}, " in the task's local/, its directory or "
	switch {
	case filepath.IsAbs(name):
		dirs, where = []string{""}, ""
	case strings.Contains(name, "/"):
		dirs, where = append(dirs, workDir), where+"its working directory"
	default:
		search := defaultPath
		for _, entry := range env {
			if value, ok := strings.CutPrefix(entry, "PATH="); ok {
				search = value
			}
		}
		for _, dir := range filepath.SplitList(search) {
			if !filepath.IsAbs(dir) {
				dir = filepath.Join(workDir, dir)
			}
			dirs = append(dirs, dir)
		}
		where += "its PATH"
	}

	var nearest error
	for _, dir := range dirs {
		candidate := filepath.Join(dir, name)
		info, err := os.Stat(candidate)
		switch {
		case err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0:
			return candidate, nil
		case nearest != nil:
		case err == nil:
			nearest = fatalf("command %q: %s is not an executable file", name, candidate)
		case errors.Is(err, fs.ErrPermission) && dir == "":
			nearest = fatalf("command %q: permission denied", name)
		}
	}
	if nearest != nil {
		return "", nearest
	}
	if strings.Contains(name, " ") {
		where += "; its arguments belong in args"
	}
	return "", fatalf("command %q was not found%s", name, where)
}

// lookUser resolves USER or USER:GROUP, by name or number. It returns nil if
// there is nothing to change.
func lookUser(spec string) (*syscall.Credential, error) {
	if spec == "" {
		return nil, nil
	}
	name, group, hasGroup := strings.Cut(spec, ":")
	cred, err := lookAccount(name)
	if err != nil {
		return nil, err
	}
	if hasGroup {
		gid, ok := parseID(group)
		if !ok {
			g, err := user.LookupGroup(group)
			if err != nil {
				return nil, fatalf("user %q: %w", spec, err)
			}
			gid, _ = parseID(g.Gid)
		}
		cred.Gid, cred.Groups = gid, nil
	}
	if int(cred.Uid) == os.Geteuid() && (!hasGroup || int(cred.Gid) == os.Getegid()) {
		return nil, nil
	}
	return cred, nil
}

func lookAccount(name string) (*syscall.Credential, error) {
	id, numeric := parseID(name)
	lookup := user.Lookup
	if numeric {
		lookup = user.LookupId
	}
	account, err := lookup(name)
	switch {
	case err == nil:
	case numeric:
		return &syscall.Credential{Uid: id, Gid: id}, nil
	case errors.As(err, new(user.UnknownUserError)):
		return nil, fatalf("user %q does not exist", name)
	default:
		return nil, fmt.Errorf("look up user %q: %w", name, err)
	}

	uid, uidOK := parseID(account.Uid)
	gid, gidOK := parseID(account.Gid)
	if !uidOK || !gidOK {
		return nil, fatalf("user %q has an unusable ID", name)
	}
	cred := &syscall.Credential{Uid: uid, Gid: gid}
	groups, _ := account.GroupIds() // without a group file there is the primary one
	for _, group := range groups {
		if gid, ok := parseID(group); ok {
			cred.Groups = append(cred.Groups, gid)
		}
	}
	return cred, nil
}

// parseID refuses the highest ID, which tells the kernel to change nothing.
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != 1<<32-1
}
