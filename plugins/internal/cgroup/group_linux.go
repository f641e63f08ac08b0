package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/internal/proc"
)

// Group is the folders of one task's cgroups. A process enters by writing 0 to cgroup.procs in each.
type Group []string

// OutOfMemory reports whether the kernel has killed one of the group's processes for want of memory.
func (g Group) OutOfMemory() bool {
	return slices.ContainsFunc(g, func(dir string) bool {
		lines := strings.Split(read(dir, "memory.events")+read(dir, "memory.oom_control"), "\n")
		return slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "oom_kill ") && line != "oom_kill 0" })
	})
}

// Remove kills what is left in the group, and removes it.
func (g Group) Remove() (err error) {
	for _, dir := range g {
		err = errors.Join(err, remove(dir))
	}
	return err
}

func remove(dir string) error {
	for pause := time.Millisecond; ; pause *= 2 {
		err := unix.Rmdir(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if !errors.Is(err, unix.EBUSY) || pause > 2*time.Second {
			return &fs.PathError{Op: "remove", Path: dir, Err: err}
		}
		killAll(dir)
		// A task that runs as root can make cgroups of its own.
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			if !e.IsDir() {
				continue
			}
			if err := remove(filepath.Join(dir, e.Name())); err != nil {
				return err
			}
		}
		time.Sleep(pause)
	}
}

func killAll(dir string) {
	members := func() []string { return strings.Fields(read(dir, "cgroup.procs")) }
	for _, member := range members() {
		pid, err := strconv.Atoi(member)
		if err != nil || pid <= 0 {
			continue
		}
		h, err := proc.Open(pid)
		if err != nil {
			continue
		}
		// Asked again, in case the handle is on the pid's next owner.
		if slices.Contains(members(), member) {
			_ = h.Signal(unix.SIGKILL) // the removal fails if it lives
		}
		_ = h.Close()
	}
}
