//go:build !unix

package host

import (
	"io/fs"
	"os"
	"syscall"
)

// checkTrusted has no permission bits to go by on this system.
func checkTrusted(string, string, fs.FileInfo) error { return nil }

func ownSession() *syscall.SysProcAttr { return nil }

func killGroup(p *os.Process) { _ = p.Kill() }
