package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ReleasedCommit is the release that wrote store format 1.
const ReleasedCommit = "bc52d55ae6e47e7e1c6462f6fadc63814f8b621f"

// BuildRelease builds that release from Git history in a new folder, and returns the
// binary's path. It adds env to the build's environment.
func BuildRelease(dir string, env ...string) (string, error) {
	const script = `mkdir "$1" && git -C "$2" archive "$0" | tar -x -C "$1" && go build -C "$1" -o reconcile ./cmd/reconcile`
	cmd := exec.Command("sh", "-c", script, ReleasedCommit, dir, repository())
	cmd.Env = append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the release: %w\n%s", err, output)
	}
	return filepath.Join(dir, "reconcile"), nil
}
