package daemon

import (
	"errors"
	"fmt"
	"strings"
	"sync"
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

func TestNoSensitiveValueIsLostWhenJobsAreAddedAtOnce(t *testing.T) {
	const job = `variable "pw" {
  sensitive = true
  default   = %q
}
job "j" {
  task "t" {
    driver = "d"
    env { PW = var.pw }
  }
}`
	r := newRunner(Config{Env: resourcetest.New(t).Env})
	var values []string
	var adding sync.WaitGroup
	start := make(chan struct{})
	for i := range 200 {
		values = append(values, fmt.Sprintf("password-%03d", i))
		set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(fmt.Sprintf(job, values[i]))})
		must.False(t, diags.HasErrors(), must.Sprint(diags))
		adding.Go(func() {
			<-start
			r.redact(set.Jobs)
		})
	}
	close(start)
	adding.Wait()
	for _, value := range values {
		must.EqError(t, r.redactor.Load().Err(errors.New(value)), jobspec.Mask)
	}
}
