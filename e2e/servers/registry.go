package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/crypto/bcrypt"
)

// StartRegistry starts an image registry that admits one user, over plain HTTP, and
// lasts as long as the test. It returns its HOST:PORT.
func StartRegistry(t testing.TB, user, password string) string {
	t.Helper()
	program, dir, address := Require(t, "docker-registry"), t.TempDir(), FreeAddress(t)
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	must.NoError(t, err)
	must.NoError(t, os.WriteFile(filepath.Join(dir, "users"), fmt.Appendf(nil, "%s:%s\n", user, hash), 0o600))
	must.NoError(t, os.WriteFile(filepath.Join(dir, "config.yml"), fmt.Appendf(nil, `version: 0.1
http: { addr: %q }
storage: { filesystem: { rootdirectory: %q } }
auth: { htpasswd: { realm: test, path: users } }
`, address, filepath.Join(dir, "images")), 0o600))

	cmd := exec.Command(program, "serve", "config.yml")
	cmd.Dir, cmd.Env = dir, []string{"OTEL_TRACES_EXPORTER=none"}
	runDaemon(t, cmd, os.Kill, func() bool { return listens(address) })
	return address
}
