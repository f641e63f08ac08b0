package taskdir

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestAReadThatATaskChoosesHasThatTasksRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run tasks as other users")
	}
	var group Group
	top, user := t.TempDir(), Owner{UID: 60001, GID: 60002}
	host, container := group.Join(top+"/host", user, false), group.Join(top+"/container", Engine, true)
	must.NoError(t, Disk().Create(host, user))
	must.NoError(t, Disk().Admit(container, Process{Owner: Engine, Resolved: true, User: user}, nil))
	create := func(name string, owner Owner, mode os.FileMode) string {
		path := write(t, filepath.Join(host.Alloc(), name), "x")
		must.NoError(t, os.Chown(path, owner.UID, owner.GID))
		must.NoError(t, os.Chmod(path, mode))
		return path
	}
	_, err := Disk().Put(host, Files{List: []File{{Path: "../alloc/listed", Data: []byte("x"), Mode: 0o600, Private: true, Owner: Owner{UID: 7, GID: 7}}}})
	must.NoError(t, err)
	open := []string{create("own", user, 0o600), create("group", Owner{GID: user.GID}, 0o640), create("all", Owner{}, 0o644), host.Abs("../alloc/listed")}
	closed := []string{create("root", Owner{}, 0o640), create("all-but-group", Owner{GID: user.GID}, 0o604), create("folder/all", Owner{}, 0o644)}
	must.NoError(t, os.Chmod(host.Abs("../alloc/folder"), 0o700))

	for _, d := range []Dir{host, container} {
		named := Scope{Task: d, User: "60001:60002"}
		chosen := Scope{Task: d, User: named.User, AsUser: true}
		for _, path := range open {
			_, err := Disk().Read(chosen, path)
			must.NoError(t, err)
		}
		for _, path := range closed {
			_, err := Disk().Read(chosen, path)
			must.ErrorIs(t, err, ErrClosed, must.Sprint(path))
			_, err = Disk().Read(named, symlink(t, path, d.Abs("local/"+filepath.Base(path))))
			must.ErrorIs(t, err, ErrClosed, must.Sprint(path))
			_, err = Disk().Read(named, path)
			must.NoError(t, err)
		}
	}
	_, err = Disk().Read(Scope{Task: host, AsUser: true}, closed[0])
	must.NoError(t, err)
}
