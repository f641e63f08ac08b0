//go:build unix

package servers

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

// Postgres is a PostgreSQL server that asks for passwords.
type Postgres struct {
	Bin            string // the folder of its programs
	Data           string // its data directory
	Host, Port     string
	User, Password string // of the superuser

	t testing.TB
}

// StartPostgres starts a PostgreSQL that lasts as long as the test.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	// Debian keeps the server's programs off PATH.
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		found = []string{Require(t, "initdb")}
	}
	initdb, err := filepath.EvalSymlinks(found[len(found)-1])
	must.NoError(t, err)
	pg := &Postgres{Bin: filepath.Dir(initdb), User: "postgres", Password: rand.Text(), t: t}
	pg.Host, pg.Port, _ = net.SplitHostPort(FreeAddress(t))

	// It refuses to run as root, and no other user may enter t.TempDir.
	dir, err := os.MkdirTemp("", "postgres")
	must.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	pg.Data = filepath.Join(dir, "data")
	must.NoError(t, os.WriteFile(filepath.Join(dir, "password"), []byte(pg.Password), 0o644))
	var attributes syscall.SysProcAttr
	if os.Geteuid() == 0 {
		const nobody = 65534
		must.NoError(t, os.Chown(dir, nobody, nobody))
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(pg.Bin, name), append([]string{"-D", "data"}, args...)...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, []string{"PATH=" + os.Getenv("PATH")}, &attributes
		return cmd
	}

	output, err := command("initdb", "--no-sync", "--no-locale", "--auth=scram-sha-256", "--username="+pg.User, "--pwfile=password").CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))
	server := command("postgres", "-F", "-h", pg.Host, "-p", pg.Port, "-k", "", "-c", "shared_buffers=8MB")
	runDaemon(t, server, syscall.SIGINT, func() bool { return pg.LogIn(pg.User, pg.Password) == nil })
	return pg
}

// LogIn reports why a user cannot run a query, if it cannot.
func (pg *Postgres) LogIn(user, password string) error {
	_, err := pg.psql(user, password, "select 1")
	return err
}

// Query returns what a statement gives the superuser.
func (pg *Postgres) Query(sql string) string {
	pg.t.Helper()
	output, err := pg.psql(pg.User, pg.Password, sql)
	must.NoError(pg.t, err)
	return output
}

func (pg *Postgres) psql(user, password, sql string) (string, error) {
	cmd := exec.Command(filepath.Join(pg.Bin, "psql"), "-XAtw", "-h", pg.Host, "-p", pg.Port, "-d", "postgres", "-c", sql)
	cmd.Env = []string{"PGUSER=" + user, "PGPASSWORD=" + password}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return strings.TrimSpace(string(output)), nil
}
