package jobspec

import (
	"crypto/sha256"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Lookup is one look that a function took at the file system, whether or not it succeeded.
type Lookup struct {
	// Path is absolute. For fileset it is a pattern.
	Path string

	pattern bool
	saw     [sha256.Size]byte
	again   func() [sha256.Size]byte
}

// Lookups returns those made so far. Resolving a task can add more.
func (s *Set) Lookups() []Lookup {
	var all []Lookup
	for _, f := range s.origin.jobFiles {
		f.disk.mu.Lock()
		for _, key := range slices.Sorted(maps.Keys(f.disk.lookups)) {
			all = append(all, f.disk.lookups[key])
		}
		f.disk.mu.Unlock()
	}
	return all
}

// Again looks once more. It returns a digest of the answer, and whether that has changed.
func (l Lookup) Again() (digest [sha256.Size]byte, changed bool) {
	digest = l.again()
	return digest, digest != l.saw
}

// Folders returns the folders whose entries decide what a pattern matches. The first
// need not exist. It is nil if Path is a file's.
func (l Lookup) Folders() []string {
	if !l.pattern {
		return nil
	}
	root, depth := filepath.Dir(l.Path), 0
	for strings.ContainsAny(root, `*?[{`) {
		root, depth = filepath.Dir(root), depth+1
	}
	if strings.Contains(l.Path, "**") {
		depth = maxDepth
	}
	folders, visited := []string{root}, map[string]bool{}
	for level := folders; depth > 0 && len(level) > 0; depth-- {
		var next []string
		for _, folder := range level {
			if target, err := filepath.EvalSymlinks(folder); err == nil && !visited[target] {
				visited[target], next = true, append(next, subfolders(folder)...)
			}
		}
		folders, level = append(folders, next...), next
	}
	return folders
}

func subfolders(folder string) (paths []string) {
	entries, _ := os.ReadDir(folder) // what cannot be listed matches nothing
	for _, e := range entries {
		if path := filepath.Join(folder, e.Name()); !e.Type().IsRegular() {
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// answerDigest is zero for any failure.
func answerDigest(answer []byte, err error) (digest [sha256.Size]byte) {
	if err == nil {
		digest = sha256.Sum256(answer)
	}
	return digest
}
