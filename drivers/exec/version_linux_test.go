//go:build amd64 || arm64 || riscv64

package exec

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"
	"unsafe"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/drivertest"
)

// oldVersions are those of Landlock in Linux 5.15 and 6.1.
var oldVersions = []int{1, 2}

// truncate empties a file in one of the ways that do not open it for writing.
func truncate(how, path string) (err error) {
	switch how {
	case "by-path":
		return unix.Truncate(path, 0)
	case "for-reading":
		_, err = unix.Open(path, unix.O_RDONLY|unix.O_TRUNC, 0)
	case "for-nothing":
		_, err = unix.Open(path, unix.O_ACCMODE|unix.O_TRUNC, 0)
	case "by-openat2":
		if _, err = unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_TRUNC}); errors.Is(err, unix.ENOSYS) {
			return truncate("for-reading", path)
		}
	case "by-open":
		if runtime.GOARCH != "amd64" {
			return truncate("for-reading", path)
		}
		if _, _, errno := unix.Syscall(2, uintptr(unsafe.Pointer(&[]byte(path + "\x00")[0])), unix.O_TRUNC, 0); errno != 0 {
			return errno
		}
	}
	return err
}

func TestTaskCannotTruncateWhatItMayOnlyRead(t *testing.T) {
	eachUser(t, func(w *world, user string) {
		c := config{Unveil: []string{"r:" + w.path("srv")}}
		for _, how := range []string{"by-path", "for-reading", "for-nothing", "by-openat2", "by-open"} {
			w.cannot(user, "./tool truncate "+how+" $ROOT/srv/page", c)
		}
		must.FileContains(w.t, w.path("srv/page"), "text")
		w.can(user, `echo long >own && echo a >own && truncate -s0 own && test ! -s own`, c)
	})
}

func TestTaskCannotTypeIntoATerminal(t *testing.T) {
	eachUser(t, func(w *world, user string) { w.cannot(user, "./tool type", config{}) })
}

func TestWhatDiffersWithOldVersionsOfLandlock(t *testing.T) {
	for _, abi := range oldVersions {
		t.Run(fmt.Sprint(abi), func(t *testing.T) {
			w := newWorldOf(t, abi)
			w.cannot(engineUser, "touch own && ./tool truncate by-path own", config{})
			w.can(engineUser, "touch a && ./tool rename a b", config{})
			across := w.can
			if abi < referABI {
				across = w.cannot
			}
			across(engineUser, "mkdir d && ./tool rename b d/b", config{})
		})
	}
}

func TestWithoutScopesATaskCannotSignalEveryone(t *testing.T) {
	newWorldOf(t, scopeABI-1).cannot(engineUser, "kill -0 -1", config{})
}

// giveWorkloadAPI names a socket as the engine does one whose path is long, and returns a script that dials it.
func (w *world) giveWorkloadAPI(name string) string {
	must.NoError(w.t, os.Chmod(w.listen("unix", w.path(name)), 0o777))
	must.NoError(w.t, os.RemoveAll(w.path("link")))
	must.NoError(w.t, os.Symlink(w.path(name), w.path("link")))
	w.env = []string{"SPIFFE_ENDPOINT_SOCKET=unix://" + w.path("link")}
	return "./tool dial unix $ROOT/link"
}

func TestTaskOfTheEnginesUserReachesItsSPIFFESocketAndNoOther(t *testing.T) {
	w := newWorldOf(t, socketABI)
	w.can(engineUser, w.giveWorkloadAPI("data/task/secrets/spiffe.sock"), config{})
	w.cannot(engineUser, w.giveWorkloadAPI("data/neighbour/secrets/spiffe.sock"), config{})
}

func TestTaskThatCouldNotReachItsSPIFFESocketIsRefused(t *testing.T) {
	w := newWorldOf(t, 1)
	dial := w.giveWorkloadAPI("data/task/secrets/spiffe.sock")
	_, err := w.client.Start(t.Context(), w.task(engineUser, dial, config{}))
	must.ErrorIs(t, err, driver.ErrFatal)
	must.ErrorContains(t, err, "could not reach its SPIFFE socket")
	must.ErrorContains(t, err, "unix_sockets = true")

	w.can(engineUser, dial, config{UnixSockets: true})
	if os.Geteuid() == 0 {
		w.can("", dial, config{})
	}
	// A variable of the job's own, for some other server, keeps no task from starting.
	w.cannot(engineUser, w.giveWorkloadAPI("srv/agent.sock"), config{})
}

func TestConformanceWithTheFirstVersionOfLandlock(t *testing.T) {
	drivertest.Run(t, newWorldOf(t, 1).self, "serve", strconv.Itoa(1))
}
