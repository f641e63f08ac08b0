package datadir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// lockTimeout outlasts an engine that was just killed, or a command that has the
// directory for one write.
const lockTimeout = 500 * time.Millisecond

// lock takes the directory's lock, which the kernel gives up when we die.
func lock(dir string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		// An engine has tasks to restore even so, and the lock needs no write.
		if f, _ = os.Open(filepath.Join(dir, "lock")); f == nil {
			return nil, fmt.Errorf("data directory %s cannot be written: %w", dir, err)
		}
	}
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(5 * time.Millisecond) {
		err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			break
		}
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = &LockedError{Path: dir, PID: lockHolder(f)}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	// A full disk must not keep an engine from restoring its tasks.
	_, _ = f.WriteAt(fmt.Appendf(nil, "%-10d\n", os.Getpid()), 0)
	return f, nil
}

// AwaitUnlocked returns once the process that has the directory has let go of it.
func AwaitUnlocked(ctx context.Context, dir string) error {
	f, err := os.Open(filepath.Join(dir, "lock"))
	if err != nil {
		return err
	}
	defer f.Close()
	holder := lockHolder(f)
	for errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK) && lockHolder(f) == holder {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// lockHolder returns the pid in a lock file, or 0.
func lockHolder(f *os.File) int {
	text, _ := os.ReadFile(f.Name())
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}
