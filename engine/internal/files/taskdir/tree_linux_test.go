package taskdir

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

// treeOf makes a tree from sorted items such as "local/d/" and "local/d/f=text".
func treeOf(t *testing.T, items ...string) Tree {
	t.Helper()
	tree, cache := Tree{Owner: Engine, Yields: func(rel string) bool { return rel == "local/theirs" }}, t.TempDir()
	for _, item := range items {
		name, text, isFile := strings.Cut(item, "=")
		e := Entry{Path: strings.TrimSuffix(name, "/"), Mode: fs.ModeDir | 0o755, Chown: true}
		if isFile {
			e.Mode, e.Size, e.ModTime, e.Content = 0o644, int64(len(text)), 1e9, fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
			e.From = write(t, filepath.Join(cache, e.Content), text)
		}
		tree.Entries = append(tree.Entries, e)
	}
	return tree
}

func TestANewTreeReplacesTheOldAndSparesWhatTheTaskMade(t *testing.T) {
	d := newDir(t)
	must.NoError(t, d.PlaceTree(t.Context(), treeOf(t, "local/d/", "local/d/f=1", "local/edited=1", "local/kept=1", "local/same=1", "local/theirs=1", "local/v=1", "local/\xff \n=1")))
	write(t, d.Abs("local/edited"), "2")
	write(t, d.Abs("local/kept"), "mine")
	write(t, d.Abs("local/own"), "mine")
	same := lstat(t, d.Abs("local/same"))

	must.NoError(t, d.PlaceTree(t.Context(), treeOf(t, "local/d=now a file", "local/kept=1", "local/same=1", "local/v=2")))
	must.Eq(t, []string{"d", "edited", "kept", "own", "same", "v"}, entries(t, d.Abs("local")))
	must.Eq(t, "2 mine now a file", content(t, d.Abs("local/v"))+" "+content(t, d.Abs("local/kept"))+" "+content(t, d.Abs("local/d")))
	must.True(t, os.SameFile(same, lstat(t, d.Abs("local/same"))))

	must.NoError(t, d.PlaceTree(t.Context(), treeOf(t)))
	must.Eq(t, []string{"edited", "kept", "own"}, entries(t, d.Abs("local")))
	must.Eq(t, []string{"alloc", "web"}, entries(t, filepath.Dir(d.Path)))
}

func TestATreeThatCannotBePlacedLeavesTheLastWhole(t *testing.T) {
	d := newDir(t)
	must.NoError(t, d.PlaceTree(t.Context(), treeOf(t, "local/a=1")))
	write(t, d.Abs("local/data/db"), "mine")
	lost := treeOf(t, "local/a=2", "local/new/", "local/new/z=3")
	must.NoError(t, os.Remove(lost.Entries[2].From))
	for want, tree := range map[string]Tree{
		"damaged":                      lost,
		"a folder is in its way":       treeOf(t, "local/a=2", "local/data=2"),
		`"secrets" is a path that`:     treeOf(t, "local/a=2", "secrets=2"),
		`"../alloc/logs/x" is a path `: treeOf(t, "../alloc/logs/x=2", "local/a=2"),
		`"../other/x" is a path`:       treeOf(t, "../other/x=2", "local/a=2"),
	} {
		must.ErrorContains(t, d.PlaceTree(t.Context(), tree), want)
		must.Eq(t, []string{"a", "data"}, entries(t, d.Abs("local")))
		must.Eq(t, "1mine", content(t, d.Abs("local/a"))+content(t, d.Abs("local/data/db")))
	}
}

func TestATreeIsMendedAfterACrashInTheMiddleOfAChange(t *testing.T) {
	d := newDir(t)
	first := treeOf(t, "local/a=1", "local/b=1")
	must.NoError(t, d.PlaceTree(t.Context(), first))
	saved := content(t, d.treeFile())
	second := treeOf(t, "local/a=2", "local/b=1", "local/c=2", "local/e=2")
	must.NoError(t, d.PlaceTree(t.Context(), second))
	must.NoError(t, os.Rename(d.treeFile(), d.nextTreeFile()))
	write(t, d.treeFile(), saved)
	must.NoError(t, os.Rename(d.Abs("local/e"), d.Abs("local/"+(&placing{Dir: d}).aside(second.Entries[3]))))

	must.NoError(t, d.PlaceTree(t.Context(), first))
	must.Eq(t, []string{"a", "b"}, entries(t, d.Abs("local")))
	must.Eq(t, "1", content(t, d.Abs("local/a")))
}

func TestATreeFollowsNoLinkThatATaskHasLeft(t *testing.T) {
	d, outside := newDir(t), t.TempDir()
	must.NoError(t, d.PlaceTree(t.Context(), treeOf(t, "local/d/", "local/d/old=1")))
	must.NoError(t, os.Rename(d.Abs("local/d/old"), filepath.Join(outside, "old")))
	symlink(t, outside, d.Abs("local/d"))
	symlink(t, filepath.Join(outside, "old"), d.Abs("local/f"))

	must.NoError(t, d.PlaceTree(t.Context(), treeOf(t, "local/d/", "local/d/new=2", "local/f=2")))
	must.Eq(t, []string{"old"}, entries(t, outside))
	must.Eq(t, "122", content(t, filepath.Join(outside, "old"))+content(t, d.Abs("local/d/new"))+content(t, d.Abs("local/f")))
}

func TestASharedFileStaysUntilTheLastTreeGivesItUp(t *testing.T) {
	d := newDir(t)
	other := Dir{Path: filepath.Join(filepath.Dir(d.Path), "other")}
	must.NoError(t, d.PlaceTree(t.Context(), treeOf(t, "../alloc/d/", "../alloc/d/both=1", "../alloc/d/mine=1")))
	must.NoError(t, other.PlaceTree(t.Context(), treeOf(t, "../alloc/d/", "../alloc/d/both=1")))
	must.NoError(t, d.PlaceTree(t.Context(), treeOf(t)))
	must.Eq(t, []string{"both"}, entries(t, d.Abs("../alloc/d")))
	must.NoError(t, other.PlaceTree(t.Context(), treeOf(t)))
	must.DirNotExists(t, d.Abs("../alloc/d"))
}
