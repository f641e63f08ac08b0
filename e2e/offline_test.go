package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestValidateChecksDriverOptionsWithoutAskingAnyServer(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("validate asked for %s", r.URL)
	}))
	defer server.Close()
	s, address := newSite(t), server.Listener.Addr().String()
	s.env = []string{"VAULT_ADDR=" + server.URL, "VAULT_TOKEN=t", "CONSUL_HTTP_ADDR=" + address, "DOCKER_HOST=tcp://" + address}
	job := oneGroup("", `task "t" {
  driver = "docker"
  config {
    image = "`+address+`/app:1"
  }
`+vaultBlock+vaultTemplate("secrets/a", "noop", `{{ secret "kv/a" }} {{ key "k" }} {{ service "db" }}`)+"}")
	s.write("job.hcl", job)
	must.StrContains(t, s.do("validate", "--strict", "job.hcl"), "Valid.")

	s.write("job.hcl", strings.Replace(job, "image", "imgae", 1))
	output, code := s.try("validate", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, `Did you mean "image"?`)
}
