package plan

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// site plans one job after another. Each starts from where the last one ended.
type site struct {
	t     *testing.T
	store *store.Store
	files taskdir.FS
}

func newSite(t *testing.T) *site {
	local, err := store.Open(&store.Memory{}, store.NewKey())
	must.NoError(t, err)
	return &site{t, local, taskdir.Overlay(nil)}
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type allRunning struct{}

func (allRunning) Recover(context.Context, string, []byte) (driver.Status, error) {
	return driver.Status{StartedAt: epoch.Add(-time.Hour)}, nil
}

// begin plans a group of count instances, whose one task has blocks.
func (s *site) begin(count int, blocks ...string) (*Trial, api.Plan, error) {
	text := fmt.Sprintf("job \"j\" {\ngroup \"g\" {\ncount = %d\ntask \"t\" {\ndriver = \"d\"\n%s\n}\n}\n}", count, strings.Join(blocks, "\n"))
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(text)})
	must.False(s.t, diags.HasErrors(), must.Sprint(diags))
	env := &resource.Env{
		Now: func() time.Time { return epoch }, Random: resource.NewRandom(store.NewKey()), Log: hclog.NewNullLogger(),
		Store: s.store, Files: s.files, Node: "n", IssuerURL: "https://issuer.test",
	}
	defer func() { s.files = env.Files }()
	return Begin(s.t.Context(), World{
		Env: env, Config: graph.Config{DataDir: "/data", IssuerKeyTTL: 1000 * time.Hour},
		Shared: func(wake func(...loop.Address)) (shared.Store, error) { return shared.OpenEmbedded(s.store, wake) },
		Driver: func(string) Recoverer { return allRunning{} },
	}, graph.Jobs{List: set.Jobs, Drivers: map[string]graph.DriverInfo{"d": {Info: driver.Info{Capabilities: driver.Capabilities{Signals: true}}}}}, false)
}

// plan returns the steps for one instance, each as "action address", and what was not asked.
func (s *site) plan(blocks ...string) (steps []string, unknown []string) {
	_, outcome, err := s.begin(1, blocks...)
	must.NoError(s.t, err)
	for _, step := range outcome.Changes {
		steps = append(steps, step.Action+" "+loop.Address(step.Address).Below("j/g.0"))
	}
	return steps, outcome.Unknown
}

func template(text, more string) string {
	return fmt.Sprintf("template {\ndestination = \"local/f\"\ndata = %q\n%s\n}", text, more)
}

const restart = `change_mode = "restart"`

const service = `service {
  name     = "web"
  provider = "nomad"
  port     = "80"
  check {
    type     = "tcp"
    interval = "1s"
    timeout  = "1s"
  }
}`

func TestPlanIsEmptyUntilAnEditAndThenNamesItsActions(t *testing.T) {
	s := newSite(t)
	steps, _ := s.plan(template("a", restart))
	must.Eq(t, []string{"create t/template.local/f", "start t"}, steps)
	steps, _ = s.plan(template("a", restart))
	must.SliceEmpty(t, steps)
	steps, _ = s.plan(template("b", restart))
	must.Eq(t, []string{"update t/template.local/f", "restart t"}, steps)
}

func TestVaultAndConsulAreListedAsUnknownAndHoldNothingUp(t *testing.T) {
	s, reads := newSite(t), template(`{{ key "a" }}{{ (secret "kv/b").Data.c }}`, "")
	steps, unknown := s.plan(`vault { role = "r" }`, reads)
	must.SliceContainsSubset(t, steps, []string{"create t/vault", "create t/template.local/f", "start t"})
	must.Eq(t, []string{"consul.key.a", "j/g.0/t/secret.kv/b", "j/g.0/t/vault"}, unknown)

	steps, _ = s.plan(`vault { role = "r" }`, reads)
	must.SliceEmpty(t, steps)
	steps, _ = s.plan(`vault { role = "other" }`, reads)
	must.SliceContains(t, steps, "renew t/vault")
}

func TestStoredAnswerStandsPastItsLeaseAndIsStillListedAsUnknown(t *testing.T) {
	s := newSite(t)
	must.NoError(t, s.store.Put(resource.SourcePrefix+"secret.db/creds", json.RawMessage(
		`{"version": 1, "answer": {"secret": {"data": {"user": "u"}}}, "lease": {"id": "1", "lease_id": "db/creds/1", "ends": "2020-01-01T00:00:00Z"}}`)))
	trial, outcome, err := s.begin(1, template(`{{ (secret "db/creds").Data.user }}`, ""))
	must.NoError(t, err)
	must.Eq(t, []string{"secret.db/creds"}, outcome.Unknown)
	must.Eq(t, "start", outcome.Changes[len(outcome.Changes)-1].Action)
	text, err := s.files.Read(taskdir.Scope{Anywhere: true}, "/data/alloc/j/g.0/t/local/f")
	must.NoError(t, err)
	must.Eq(t, "u", string(text))

	line, err := trial.Continue(t.Context(), 24*time.Hour)
	must.NoError(t, err)
	must.SliceEmpty(t, line.Tallies)
	must.SliceEmpty(t, line.Milestones)
}

func TestChecksAndVerifyPassWithoutBeingRun(t *testing.T) {
	trial, outcome, err := newSite(t).begin(1, service, template("a", `verify { command = "/bin/false" }`))
	must.NoError(t, err)
	must.SliceLen(t, 2, outcome.Changes)
	must.Eq(t, []string{"create", "start"}, []string{outcome.Changes[0].Action, outcome.Changes[1].Action})
	must.True(t, trial.next.IsZero() || trial.next.After(epoch.Add(time.Second+moment)), must.Sprint("the check set a timer"))
}

func TestTimelineCountsRenewalsThroughOneInstanceOfALargeGroup(t *testing.T) {
	trial, _, err := newSite(t).begin(maxFollowed+1, "identity {\nname = \"a\"\naud = [\"a\"]\nfile = true\nttl = \"1h\"\nchange_mode = \"restart\"\n}")
	must.NoError(t, err)
	line, err := trial.Continue(t.Context(), 130*time.Minute)
	must.NoError(t, err)
	must.Eq(t, line.Until, line.Through)
	var got []string
	for _, tally := range line.Tallies {
		got = append(got, fmt.Sprint(tally.Action, " ", tally.Address, " ", tally.Count, " of ", tally.Instances))
	}
	must.Eq(t, []string{"renew j/g.0/t/identity.a 4 of 5", "restart j/g.0/t 4 of 5"}, got)
}

const listServices = `{{ range nomadServices }}{{ .Name }}{{ end }}`

func TestJobThatRestartsItselfForEverEndsThePlan(t *testing.T) {
	// The template that restarts it cannot tell that its file changed only for a restart.
	relay := "template {\ndestination = \"local/list\"\nchange_mode = \"noop\"\ndata = \"" + listServices + "\"\n}"
	_, _, err := newSite(t).begin(1, service, relay, template(`{{ file "local/list" }}`, restart))
	must.ErrorIs(t, err, errNoRest)
	must.ErrorContains(t, err, "j/g.0/t still changed after 1090 passes")
}

func TestJobThatRestartsForItsOwnServiceHasAPlan(t *testing.T) {
	_, _, err := newSite(t).begin(2, service, template(listServices, restart))
	must.NoError(t, err)
}

func TestJobThatComesToRestStaysFarWithinTheLimit(t *testing.T) {
	s, peers := newSite(t), template(`{{ range nomadService "web" }}{{ .ID }}{{ end }}`, `change_mode = "noop"`)
	for _, edit := range []string{"", `env { A = "b" }`} {
		trial, _, err := s.begin(20, service, peers, edit)
		must.NoError(t, err)
		// With no help from basePasses, so that it holds for any count.
		must.Less(t, passesPerNode*len(trial.passes.by)/4, trial.passes.most)
	}
}
