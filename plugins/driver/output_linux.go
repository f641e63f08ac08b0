package driver

import (
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/internal/rotate"
)

// redirectOutput sends standard output and error to rotated files in dir, for
// the rest of the process's life. A disk that takes no more loses that output
// and nothing else.
func redirectOutput(dir string) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer w.Close()
	if err := errors.Join(unix.Dup3(int(w.Fd()), unix.Stdout, 0), unix.Dup3(int(w.Fd()), unix.Stderr, 0)); err != nil {
		return errors.Join(err, r.Close())
	}

	// Nobody drains the pipe once the process is crashing.
	if crash, err := os.OpenFile(filepath.Join(dir, "crash"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		if info, err := crash.Stat(); err == nil && info.Size() > maxOutputBytes {
			_ = crash.Truncate(0)
		}
		_ = debug.SetCrashOutput(crash, debug.CrashOptions{})
		_ = crash.Close()
	}

	go func() {
		files := rotate.Files{Dir: dir, Name: "output", MaxFiles: 2, MaxBytes: maxOutputBytes}
		buf := make([]byte, 16<<10)
		for {
			n, err := r.Read(buf)
			if err != nil {
				return
			}
			_, _ = files.Write(buf[:n])
		}
	}()
	return nil
}

const maxOutputBytes = 1 << 20
