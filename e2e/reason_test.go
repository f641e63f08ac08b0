package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// jsonEvents returns the events among lines of JSON, each as "ADDRESS TYPE REASON".
func jsonEvents(t *testing.T, lines string) (events []string) {
	t.Helper()
	for line := range strings.Lines(lines) {
		var e api.Event
		must.NoError(t, json.Unmarshal([]byte(line), &e), must.Sprint(line))
		if e.Type != "" && e.Type != "output" && e.Type != "diagnostic" {
			must.SliceNotContains(t, []string{"", "unrecorded"}, e.Reason, must.Sprint(line))
			events = append(events, e.Address+" "+e.Type+" "+e.Reason)
		}
	}
	return events
}

func TestEveryEventStatusAndPlanGivesItsReason(t *testing.T) {
	t.Parallel()
	const task = "j/g.0/w"
	s := newSite(t)
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", witness("w", s.valueFrom("value", `change_mode = "signal"`)+`certificate "c" {}`))+`
job "batch" {
  type = "batch"
  group "g" {
    restart { attempts = 0 }
`+shellTask("good", "true", "")+`  }
  group "h" {
    restart { attempts = 0 }
`+shellTask("bad", "exit 3", "")+`  }
}`)
	var planned []string
	p := s.plan("--until", "1000d", "job.hcl")
	for _, c := range p.Changes {
		must.SliceNotContains(t, []string{"", "unrecorded"}, c.Reason, must.Sprint(c))
		planned = append(planned, c.Address+" "+c.Action+" "+c.Reason)
	}
	must.SliceContainsSubset(t, planned, []string{task + " start not_running", task + "/certificate.c create new"})
	must.SliceNotEmpty(t, p.Timeline.Milestones)
	for _, m := range p.Timeline.Milestones {
		must.SliceNotContains(t, []string{"", "unrecorded"}, m.Reason, must.Sprint(m))
	}

	r := s.start("run", "--log-json", "job.hcl")
	s.quiesce(task)
	s.write("value", "two")
	s.awaitNote(task, "HUP", "two")
	s.do("rotate", "certificate.c")
	s.quiesce(task)
	must.Eq(t, "completed", s.awaitState("batch/g.0/good", api.Exited).Reason)
	must.Eq(t, "crashed", s.awaitState("batch/h.0/bad", api.Failed).Reason)
	s.write("job.hcl", "job {")
	_, code := s.try("reload")
	must.Eq(t, 1, code)

	status := s.status()
	for _, resource := range status {
		must.SliceNotContains(t, []string{"", "unrecorded"}, resource.Reason, must.Sprint(resource))
	}
	must.Eq(t, []string{"up_to_date", "reload_refused"}, []string{status[task].Reason, status["job_files"].Reason})
	var hosts struct{ Nodes []api.Node }
	must.NoError(t, json.Unmarshal([]byte(s.do("status", "--all-nodes", "--json")), &hosts))
	must.Len(t, 1, hosts.Nodes)
	must.Eq(t, "crashed", hosts.Nodes[0].Reason)
	must.Eq(t, map[string]string{"batch/h.0/bad": "crashed", "job_files": "reload_refused"}, hosts.Nodes[0].TroubleReasons)

	kept := jsonEvents(t, s.do("events", "--json"))
	must.SliceContainsSubset(t, kept, []string{
		task + " started not_running", task + " signalled input_changed", task + "/certificate.c renewed by_hand", "job_files failed reload_refused",
	})
	r.interrupt()
	must.SliceContainsSubset(t, jsonEvents(t, r.output()), append(kept, " engine engine_stopping"))
}
