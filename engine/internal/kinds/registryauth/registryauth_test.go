package registryauth

import (
	"encoding/base64"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/jobspec"
)

func TestConfigExistsWhileItsTokenDoesAndOutlastsARewrite(t *testing.T) {
	const address = "j/g.0/t/registry_auth.r"
	w := resourcetest.New(t)
	w.Task.Spec.RegistryAuths = []*jobspec.RegistryAuth{{Name: "r", Registries: []string{"r.test"}, Username: "me", TokenFile: "token"}}
	token, config := filepath.FromSlash("/job/token"), w.Task.Dir.Abs("secrets/r/config.json")
	w.Disk.Files[token] = "one\n"
	w.Add(Kind)
	must.NoError(t, w.Settle(t, address).Err)
	must.StrContains(t, w.Disk.Files[config], base64.StdEncoding.EncodeToString([]byte("me:one")))

	w.Disk.Files[token] = ""
	w.Settle(t, address)
	must.MapContainsKey(t, w.Disk.Files, config)

	w.Time = w.Time.Add(rewriteTime)
	must.Eq(t, []string{"token file token (empty)"}, w.Settle(t, address).Waiting)
	must.MapNotContainsKey(t, w.Disk.Files, config)
}
