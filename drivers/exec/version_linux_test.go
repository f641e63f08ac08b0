//go:build amd64 || arm64 || riscv64

package exec

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"unsafe"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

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

func TestConformanceWithTheFirstVersionOfLandlock(t *testing.T) {
	drivertest.Run(t, newWorldOf(t, 1).self, "serve", strconv.Itoa(1))
}
