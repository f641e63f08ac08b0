package host

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

func TestInfoLaunchesAFileOnceAndLeavesNothing(t *testing.T) {
	r := newRig(t)
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	r.config.StateDir = ""
	r.config.Builtins = []Builtin{{Info: driver.Info{Name: "builtin"}, Command: []string{"/no/such/program"}}}
	h := r.host()

	names, err := h.Names()
	must.NoError(t, err)
	must.Eq(t, []string{"builtin", "model"}, names)
	_, err = h.Info(t.Context(), "builtin")
	must.NoError(t, err)
	for range 2 {
		info, err := h.Info(t.Context(), "model")
		must.NoError(t, err)
		must.Eq(t, modelInfo, info)
	}
	must.Eq(t, 1, r.launches("model"))
	left, err := os.ReadDir(tmp)
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func TestUnknownNameIsNotFound(t *testing.T) {
	r := newRig(t)
	h := r.host()
	for _, name := range []string{"absent", "", "x/../reconcile-driver-model"} {
		_, err := h.Info(t.Context(), name)
		must.ErrorIs(t, err, ErrNotFound)
		_, err = h.Driver(name).PID(t.Context())
		must.ErrorIs(t, err, ErrNotFound)
	}
	must.DirNotExists(t, r.config.StateDir)
}

func TestFileThatIsNoDriverGetsAClearError(t *testing.T) {
	for name, tc := range map[string]struct{ text, want string }{
		"junk":    {"\x00\x01\x02", "is not a program"},
		"crash":   {"#!/bin/sh\necho oops >&2; exit 3", `(exit status 3); it printed "oops"`},
		"chatter": {"#!/bin/sh\necho hello; exec sleep 600", `printed "hello" in place of a handshake`},
		"flood":   {"#!/bin/sh\nexec cat /dev/zero", "in place of a handshake"},
		"stderr":  {"#!/bin/sh\nexec yes 3>&1 >&2", "flooded its output"},
		"hang":    {"#!/bin/sh\nsleep 600", "no handshake within"},
		"newer":   {"#!/bin/sh\necho '1|2|unix|sock|grpc'; exec sleep 600", "upgrade reconcile"},
		"older":   {"#!/bin/sh\necho '1|0|unix|sock|grpc'; exec sleep 600", "upgrade the driver"},
		"deaf":    {"#!/bin/sh\necho '1|1|unix|sock|grpc'; exec sleep 600", filePrefix + "deaf did not"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.install(name, tc.text)
			h := r.host()
			if name == "hang" {
				h.limits.launch = 50 * time.Millisecond
			}
			_, err := h.Info(t.Context(), name)
			must.ErrorContains(t, err, tc.want)
			_, err = h.Driver(name).Recover(t.Context(), "a", nil)
			must.ErrorContains(t, err, tc.want)
			must.ErrorIs(t, err, driver.ErrRetry)
			must.Less(t, 1000, len(err.Error()))
		})
	}
}

func TestFileThatOthersCanReplaceIsRefused(t *testing.T) {
	for name, expose := range map[string]func(file string) error{
		"group":  func(file string) error { return os.Chmod(file, 0o775) },
		"world":  func(file string) error { return os.Chmod(file, 0o757) },
		"folder": func(file string) error { return os.Chmod(filepath.Dir(file), 0o777) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			must.NoError(t, expose(r.file("model")))
			h := r.host()
			_, err := h.Info(t.Context(), "model")
			must.ErrorContains(t, err, "others can write to")
			_, err = h.Driver("model").PID(t.Context())
			must.ErrorContains(t, err, "others can write to")
			must.Eq(t, 0, r.launches("model"))
		})
	}
}
