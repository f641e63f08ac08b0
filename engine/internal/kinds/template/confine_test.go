package template

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
)

func TestAFileIsClosedToATaskAsItsPermsSay(t *testing.T) {
	user, other := taskdir.Owner{UID: 1, GID: 1}, taskdir.Owner{UID: 2, GID: 2}
	must.True(t, closedTo(user, taskdir.File{Owner: other, Mode: 0o640}))
	must.True(t, closedTo(user, taskdir.File{Owner: taskdir.Engine, Mode: 0o600}))
	for _, open := range []taskdir.File{
		{Owner: user, Mode: 0o600}, {Owner: other, Mode: 0o644}, {Owner: other, Mode: 0o600, Private: true}, {Owner: taskdir.Owner{UID: 2, GID: 1}, Mode: 0o640},
	} {
		must.False(t, closedTo(user, open), must.Sprint(open))
	}
}
