package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// refused runs an engine that must exit 1, and returns what it printed.
func (h *fleetHost) refused() string {
	h.t.Helper()
	must.Eq(h.t, 1, h.boot().wait())
	return h.engine.output()
}

func (f *fleet) revision() int64 {
	f.t.Helper()
	answer, err := f.etcd.Client.Get(f.t.Context(), "/")
	must.NoError(f.t, err)
	return answer.Header.Revision
}

func TestEtcdRawDataHoldsNoSecret(t *testing.T) {
	t.Parallel()
	const canary = "canary-5f1c9e0b7a3d4e26"
	f := newFleet(t)
	h := f.launch(1, fleetJob("", "", fleetVariable))[0]
	h.do("var", "put", "app", "k="+canary)
	h.awaitNote(fleetTask, "start", canary)
	h.do("rotate", "signer.s")
	h.do(h.onStore("store", "backup", "backup")...)

	rawKey, err := base64.StdEncoding.DecodeString(f.key)
	must.NoError(t, err)
	leafKey := strings.Split(h.read(h.taskPath(fleetTask, "secrets/c/tls.key")), "\n")[2]
	secrets := []string{canary, "BEGIN PRIVATE KEY", "BEGIN EC PRIVATE KEY", `"private":`, leafKey, f.key, string(rawKey)}
	for _, secret := range secrets {
		// JSON has bytes in base64, which reads three ways by where they start.
		for skip := range 3 {
			encoded := base64.RawStdEncoding.EncodeToString([]byte(secret[skip:]))
			secrets = append(secrets, encoded[:len(encoded)-1])
		}
	}
	answer, err := f.etcd.Client.Get(t.Context(), "", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	must.NoError(t, err)
	for _, kv := range answer.Kvs {
		must.StrNotContains(t, string(kv.Key), "certificate")
	}

	f.etcd.KillAll()
	named := 0
	for _, root := range append(f.etcd.Dirs, h.path("backup"), h.path(".reconcile/store.db")) {
		must.NoError(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			data, err := os.ReadFile(path)
			// Most of etcd's log is empty, and slow to search under the race detector.
			for blank := make([]byte, 4096); bytes.HasSuffix(data, blank); {
				data = data[:len(data)-len(blank)]
			}
			for _, secret := range secrets {
				must.False(t, bytes.Contains(data, []byte(secret)), must.Sprintf("%s holds %q", path, secret))
			}
			if bytes.Contains(data, []byte("/fleet/@shared/variables/app")) {
				named++
			}
			return err
		}))
	}
	must.GreaterEq(t, 2, named, must.Sprint("the files that were searched are those that hold the data"))
}

func TestEtcdWrongKeyOrTakenNameEndsTheRunAndChangesNothing(t *testing.T) {
	t.Parallel()
	f, job := newFleet(t), fleetJob("", "", "")
	a := f.launch(1, job, "--store-lease", "5m")[0]
	a.eventually("it has said how it is", func() bool { return a.nodes()[a.name].Running == 1 })
	a.engine.kill()
	before := f.revision()

	must.StrContains(t, f.host(a.name, job).refused(), `another live host is named "h0"`)
	b := f.host("b", job)
	b.write("shared.key", newFleetKey())
	must.StrContains(t, b.refused(), "the key does not open the store")
	output, code := b.try(b.onStore("var", "put", "app", "k=v")...)
	must.Eq(t, 1, code)
	must.StrContains(t, output, "the key does not open the store")
	output, code = b.try("run", "job.hcl", "--store", b.url)
	must.Eq(t, 1, code)
	must.StrContains(t, output, "--store needs --key-file")
	must.Eq(t, before, f.revision())

	b.write("shared.key", f.key)
	b.boot()
	must.NoError(t, b.leaf().CheckSignatureFrom(a.certificates("ca.crt")[0]))
	a.boot().expect("joined", 1)
}

func TestEtcdReadingAnEmptyPrefixLeavesItEmpty(t *testing.T) {
	t.Parallel()
	f := &fleet{t: t, etcd: servers.StartEtcd(t, 1), key: newFleetKey()}
	h, before := f.host("a", ""), f.revision()
	h.do(h.onStore("var", "list")...)
	h.fails("no such variable", h.onStore("var", "get", "app")...)
	h.try(h.onStore("var", "delete", "app")...)
	must.Eq(t, before, f.revision())
	h.do(h.onStore("var", "put", "app", "k=v")...)
	must.StrContains(t, h.do(h.onStore("var", "list")...), "app")
}

func TestEtcdTLSAndLogin(t *testing.T) {
	t.Parallel()
	const password = "pass:word-8c41"
	f := &fleet{t: t, etcd: servers.StartEtcdTLS(t, 3), key: newFleetKey()}
	f.etcd.AddUser("writer", password, "/fleet/", true)
	f.etcd.AddUser("reader", password, "/fleet/", false)
	f.etcd.AddUser("stranger", password, "/other/", true)
	f.etcd.RequireLogin()
	ca := "ETCDCTL_CACERT=" + f.etcd.CAFile
	secure := []string{ca, "ETCDCTL_CERT=" + f.etcd.CertFile, "ETCDCTL_KEY=" + f.etcd.KeyFile}

	good := f.host("good", fleetJob("", "", ""))
	good.env = append([]string{"ETCDCTL_USER=writer:" + password}, secure...)
	good.boot("--log-level", "trace")
	pid := good.awaitState(fleetTask, api.Running).PID
	good.env = []string{"ETCDCTL_PASSWORD=" + password}
	good.do(good.onStore("var", "put", "app", "k=v", "--store-user", "writer",
		"--store-cacert", f.etcd.CAFile, "--store-cert", f.etcd.CertFile, "--store-key", f.etcd.KeyFile)...)
	must.StrNotContains(t, good.engine.output(), password)
	environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	must.NoError(t, err)
	must.StrNotContains(t, string(environ), password)

	for _, c := range []struct {
		env  []string
		want string
	}{
		{append([]string{"ETCDCTL_USER=stranger:" + password}, secure...), `as user "stranger": listing /fleet/`},
		{append([]string{"ETCDCTL_USER=reader:" + password}, secure...), `as user "reader": writing /fleet/`},
		{append([]string{"ETCDCTL_USER=writer:x" + password}, secure...), "authentication failed"},
		{secure, "permission denied"},
		{[]string{ca}, "TLS failed"},
		{secure[1:], "TLS failed"},
	} {
		bad := f.host("bad", fleetJob("", "", ""))
		bad.env = c.env
		output := bad.refused()
		must.StrContains(t, output, "access denied")
		must.StrContains(t, output, c.want)
		must.StrNotContains(t, output, password)
	}

	// A denial that comes later stops nothing.
	_, err = f.etcd.Client.UserRevokeRole(t.Context(), "writer", "writer")
	must.NoError(t, err)
	output, code := good.try("var", "put", "app", "k=w")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "access denied")
	must.Eq(t, pid, good.status()[fleetTask].PID)
}

func TestEtcdCheckOfAnEmptyPrefixFails(t *testing.T) {
	t.Parallel()
	h := (&fleet{t: t, etcd: servers.StartEtcd(t, 1), key: newFleetKey()}).host("a", "")
	h.fails("nothing is stored", h.onStore("status", "--all-nodes", "--check")...)
}

func TestEtcdTellsOtherHostsOfARefusedReloadAndOfItsEnd(t *testing.T) {
	t.Parallel()
	job := oneGroup("", witness("t", ""))
	h := (&fleet{t: t, etcd: servers.StartEtcd(t, 1), key: newFleetKey()}).host("a", job)
	h.boot()
	h.quiesce(theTask)
	awaitTrouble := func(want ...string) {
		h.eventually(fmt.Sprint("the host's trouble is ", want), func() bool {
			n, found := h.nodes()["a"]
			return found && slices.Equal(n.Trouble, want)
		})
	}
	awaitTrouble()

	// The second round shows that summaries go on after a reload.
	for range 2 {
		h.write("job.hcl", "job {")
		h.fails("not valid", "reload")
		awaitTrouble("job_files")

		h.write("job.hcl", job)
		h.do("reload")
		awaitTrouble()
	}
}
