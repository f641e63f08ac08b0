package exec

import (
	"path/filepath"
	"strings"

	"github.com/reconcile/reconcile/plugins/driver"
)

// policy is what one task may reach, besides the system's own files.
type policy struct {
	own         []string
	unveiled    []grant
	unixSockets bool

	// workloadAPI is the address of the task's SPIFFE socket, if it has one.
	workloadAPI string
}

// grant opens a file, or a folder and all below it. Its modes are r to read, w to
// write, x to execute, and c to create and remove.
type grant struct {
	modes, path string
}

func parseUnveil(entries []string) ([]grant, error) {
	var grants []grant
	for i, entry := range entries {
		modes, path, _ := strings.Cut(entry, ":")
		if modes == "" || strings.Trim(modes, "rwxc") != "" || !filepath.IsAbs(path) {
			return nil, driver.BadOption("unveil",
				`entry %d: want some of the letters rwxc, a colon and an absolute path, as in "r:/srv/www"`, i+1)
		}
		grants = append(grants, grant{modes: modes, path: filepath.Clean(path)})
	}
	return grants, nil
}
