//go:build unix

package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// checkTrusted refuses a plugin file that another user could change or swap.
// path is its name in the plugin folder, and target is where that leads.
func checkTrusted(path, target string, info fs.FileInfo) error {
	switch {
	case info.Mode().Perm()&0o022 != 0:
		return errors.New("others can write to it: run chmod go-w on it")
	case !ownedByUs(info):
		return errors.New("it belongs to another user, who can write to it")
	case info.Mode().Perm()&0o111 == 0:
		return errors.New("it is not executable: run chmod +x on it")
	}
	for _, dir := range []string{filepath.Dir(path), filepath.Dir(target)} {
		info, err := os.Stat(dir)
		if err != nil {
			return err
		}
		if !ownedByUs(info) || info.Mode().Perm()&0o022 != 0 && info.Mode()&fs.ModeSticky == 0 {
			return fmt.Errorf("others can write to its folder %s, and so replace it: "+
				"the folder must be yours or root's, with chmod go-w", dir)
		}
	}
	return nil
}

func ownedByUs(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && (stat.Uid == 0 || int(stat.Uid) == os.Geteuid())
}

// ownSession keeps Ctrl-C and a closed terminal away from a driver.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// killGroup kills an unreaped child that leads a session, and the rest of its group.
func killGroup(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }
