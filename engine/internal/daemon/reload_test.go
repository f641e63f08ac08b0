package daemon

import (
	"errors"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/host"
)

func TestSensitiveUUIDIsRedactedAsTheTaskGetsIt(t *testing.T) {
	const job = `variable "pw" {
  sensitive = true
  default   = uuidv4()
}
job "j" {
  task "t" {
    driver = "d"
    env { PW = var.pw }
  }
}`
	files := inspect.Load(t.Context(), []string{"-"}, jobspec.Options{Stdin: strings.NewReader(job)}, host.Config{}, inspect.Checks{AllowUnknownDrivers: true})
	must.NoError(t, files.Err())
	r := newRunner(Config{Env: resourcetest.New(t).Env})
	jobs, err := r.jobsOf(files)
	must.NoError(t, err)
	said := errors.New("refused " + jobs.List[0].Groups[0].Tasks[0].Env["PW"])
	must.EqError(t, r.redactor.Load().Err(said), "refused "+jobspec.Mask)
}
