package artifact

import (
	"io/fs"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
)

func TestALinkDoesNotLeaveThroughThatOfAnotherBlock(t *testing.T) {
	for _, destination := range []string{"local", "../alloc"} {
		first := taskdir.Entry{Path: destination + "/a/b/up", Mode: fs.ModeSymlink, Content: "../.."}
		second := taskdir.Entry{Path: destination + "/out", Mode: fs.ModeSymlink, Content: "a/b/up/../../.."}
		must.NoError(t, checkLinks([]taskdir.Entry{first}))
		must.NoError(t, checkLinks([]taskdir.Entry{second}))
		must.ErrorContains(t, checkLinks([]taskdir.Entry{first, second}), `out" leads outside`)
	}
}
