package taskdir

import (
	"encoding/json"
	"testing"

	"github.com/shoenig/test/must"
)

func TestRelUndoesAbs(t *testing.T) {
	d := Dir{Path: "/data/alloc/job/group.0/web"}
	for _, rel := range []string{".", "local/x", "../alloc", "../alloc/data/x"} {
		got, inside := d.Rel(d.Abs(rel))
		must.True(t, inside)
		must.Eq(t, rel, got)
	}
	for _, rel := range []string{"..", "../web2/x", "../allocs", "../../group.1/web"} {
		_, inside := d.Rel(d.Abs(rel))
		must.False(t, inside, must.Sprint(rel))
	}
	_, inside := Dir{}.Rel("/x")
	must.False(t, inside)
}

func TestLookupOwner(t *testing.T) {
	for user, want := range map[string]Owner{
		"": Engine, "root": {0, 0}, "0": {0, 0}, "root:60002": {0, 60002}, "60001": {60001, -1}, "60001:root": {60001, 0},
	} {
		got, err := LookupOwner(user)
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
	for user, want := range map[string]string{
		"no-such-user": "does not exist", "root:no-such-group": "does not exist", "-1": "does not exist",
		"4294967295": "does not exist", "root:": "USER:GROUP", ":0": "USER:GROUP",
	} {
		_, err := LookupOwner(user)
		must.ErrorContains(t, err, want)
	}
}

func TestStoredFormOfFiles(t *testing.T) {
	raw, err := json.Marshal(Files{Folder: "a", List: []File{file("a/b", "x")}})
	must.NoError(t, err)
	must.Eq(t, `{"folder":"a","list":[{"path":"a/b","data":"eA==","mode":420,"owner":{"uid":-1,"gid":-1}}]}`, string(raw))
}
