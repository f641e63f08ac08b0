package taskdir

import (
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

var sharings [64]sync.Mutex

// sharing is held while a tree that reaches into the shared folder is placed, so that
// of the tasks that have one path, exactly the last to give it up removes it.
func (d Dir) sharing() *sync.Mutex {
	return &sharings[crc32.ChecksumIEEE([]byte(d.Alloc()))%uint32(len(sharings))]
}

func (d Dir) sharesAny(entries []Entry) bool {
	return slices.ContainsFunc(entries, func(e Entry) bool { return d.isShared(e.Path) })
}

// othersEntries returns the paths in the shared folder that the trees of the instance's other tasks have.
func (d Dir) othersEntries() map[string]bool {
	paths, instance := map[string]bool{}, filepath.Dir(d.Path)
	files, _ := os.ReadDir(instance) // if that fails, so does the placing
	for _, file := range files {
		name := filepath.Join(instance, file.Name())
		if list := strings.TrimSuffix(name, "-next"); !file.Type().IsRegular() || !strings.HasSuffix(list, "-tree") || list == d.treeFile() {
			continue
		}
		entries, _ := LoadEntries(name) // a task with no readable list writes all its files again
		for _, e := range entries {
			if d.isShared(e.Path) {
				paths[e.Path] = true
			}
		}
	}
	return paths
}
