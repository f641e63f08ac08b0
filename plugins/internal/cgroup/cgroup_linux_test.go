package cgroup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

func TestOnlyADelegatedCgroupThatIsSafeToDivideIsUsed(t *testing.T) {
	root := t.TempDir()
	must.NoError(t, os.WriteFile(filepath.Join(root, "cgroup.procs"), nil, 0o644))
	for dir, marked := range map[string]bool{
		"plain.service": false, "given.service": true, "given.service/engine": false, "given.scope": true, "given.scope/main": false,
		"user.service": true, "user.service/shell.scope": false,
	} {
		dir = filepath.Join(root, dir)
		must.NoError(t, os.MkdirAll(dir, 0o755))
		for _, file := range []string{"cgroup.type", "cgroup.procs"} {
			must.NoError(t, os.WriteFile(filepath.Join(dir, file), nil, 0o644))
		}
		if marked && unix.Setxattr(dir, "user.delegate", []byte("1"), 0) != nil {
			t.Skip("the temporary folder has no extended attributes")
		}
	}
	for _, tc := range []struct{ own, named, want, refusal string }{
		{own: "/given.scope", want: "given.scope"},
		{own: "/given.scope/main", want: "given.scope"},
		{own: "/given.service/engine", want: "given.service"},
		{own: "/plain.service", named: "/given.service", want: "given.service"},
		{own: "/plain.service", named: root + "/given.service", want: "given.service"},
		{own: "/given.service", refusal: "could not restart"},
		{own: "/plain.service", refusal: "is not delegated"},
		{own: "/user.service/shell.scope", refusal: "is not delegated"},
		{own: "/", refusal: "is not delegated"},
		{own: "/", named: "/", refusal: "root cgroup"},
		{own: "/", named: "../..", refusal: "root cgroup"},
		{own: "/", named: "absent", refusal: "there is no cgroup"},
	} {
		dir, err := hierarchy{root, true, parseMembership("0::" + tc.own + "\n")}.parent(tc.named, "memory")
		if tc.refusal != "" {
			must.ErrorContains(t, err, tc.refusal, must.Sprint(tc))
			continue
		}
		must.NoError(t, err)
		must.Eq(t, filepath.Join(root, tc.want), dir)
	}
}

func TestSweepTakesOnlyOldCgroupsOfOtherEngines(t *testing.T) {
	root := t.TempDir()
	for name, goes := range map[string]bool{
		"reconcile-0a1b2c3d-old": true, "reconcile-0a1b2c3d-new": false, "reconcile-ffffffff-old": false,
		"reconcile-tasks.service": false, "other": false,
	} {
		dir := filepath.Join(root, name)
		must.NoError(t, os.Mkdir(dir, 0o755))
		if long := time.Now().Add(-2 * staleAfter); !strings.HasSuffix(name, "new") {
			must.NoError(t, os.Chtimes(dir, long, long))
		}
		Plan{{path: filepath.Join(root, "reconcile-ffffffff-next")}}.Sweep("ffffffff-")
		must.Eq(t, !goes, exists(dir), must.Sprint(name))
	}
}

func FuzzMembership(f *testing.F) {
	f.Add("/a:b")
	f.Fuzz(func(t *testing.T, path string) {
		own := parseMembership("3:cpu,cpuacct:" + path + "\n")
		if !strings.Contains(path, "\n") {
			must.Eq(t, map[string]string{"cpu": path, "cpuacct": path}, own)
		}
	})
}
