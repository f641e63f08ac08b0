package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

var passwordRotations = flag.Int("rotations", 3, "how many times the example's database password is rotated")

func TestPasswordRotationsAcrossTwoJobsLeaveEveryAppOnAWorkingPassword(t *testing.T) {
	t.Parallel()
	pg, s := servers.StartPostgres(t), newSite(t)
	s.env = []string{"PATH=" + pg.Bin + ":" + os.Getenv("PATH")}
	pg.Query("create role shop login")
	s.write("job.hcl", strings.Replace(operateSource(t, "examples/jobs/rotate-password.hcl"), "sleep 0.2", "sleep 0.02", 1))
	s.do("var", "put", "db/admin", "password="+pg.Password)
	s.do("var", "put", "db/shop", "password=first")
	args := []string{"run", "job.hcl", "--var", "pg_host=" + pg.Host, "--var", "pg_port=" + pg.Port}
	r := s.start(args...)
	awaitAllOn := func(password string) {
		for i := range 3 {
			s.await(fmt.Sprintf("shop/app.%d/client", i), "has the password", func(r api.Resource) bool {
				environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", r.PID))
				return r.Healthy && strings.Contains(string(environ), "PGPASSWORD="+password+"\x00")
			})
		}
		s.eventually("each has a session", func() bool { return pg.Query("select count(*) from pg_stat_activity where usename = 'shop'") == "3" })
		must.NoError(t, pg.LogIn("shop", password))
	}
	awaitAllOn("first")

	for i := range *passwordRotations {
		password := fmt.Sprint(i, awkward)
		if s.do("var", "put", "db/shop", "password="+password); i%3 == 1 {
			must.Eq(t, 0, r.count("authentication failed"))
			r.kill()
			r = s.start(args...)
		}
		awaitAllOn(password)
	}
	must.Eq(t, 0, r.count("authentication failed"))
	must.Eq(t, *passwordRotations, s.status()["shop/app.0/client"].Restarts)
	s.do("status", "--check")
}

// rerunJobs returns a job whose task notes each value in the site's file "applied", and
// fails on one that holds "bad", and a job whose witness depends on it.
func (s *site) rerunJobs(setter, app string) string {
	script := fmt.Sprintf("grep -q bad local/value && exit 1; cat local/value >> %s", s.path("applied"))
	first := strings.Replace(oneGroup(`type = "batch"`, shellTask("set", script, "rerun = true\n"+setter)), `job "j"`, `job "db"`, 1)
	return first + oneGroup("", witness("t", "depends_on = [\"db/g/set\"]\n"+app))
}

func TestADependentKeepsItsFilesUntilTheRerunSucceeds(t *testing.T) {
	t.Parallel()
	for mode, note := range map[string]string{"restart": "start", "signal": "HUP"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			const task = "j/g.0/t"
			s := newSite(t)
			s.write("job.hcl", s.rerunJobs(s.valueFrom("password", ""), s.valueFrom("password", fmt.Sprintf("change_mode = %q", mode))))
			s.write("password", "1")
			s.start("run", "job.hcl")
			s.awaitNote(task, "start", "1")

			s.write("password", "bad")
			s.awaitState("db/g.0/set", api.Failed)
			waiting := s.await(task, "waits", func(r api.Resource) bool { return len(r.WaitingFor) > 0 })
			must.Eq(t, []string{"db/g.0/set"}, waiting.WaitingFor)
			s.exits(1, "status", "--check")
			s.killProcess(waiting.PID)
			s.eventually("it starts again", func() bool { return len(s.journal(task, "start")) == 2 })

			s.write("password", "2")
			s.awaitNote(task, note, "2")
			must.Eq(t, "12", s.read("applied"))
			must.SliceNotContains(t, s.noteValues(task, ""), "bad")
			s.do("status", "--check")
		})
	}
}

func TestADependentThatHearsOfAVaultSecretFirstWaitsForTheRerun(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/db", "1")
	// Each has a login of its own, and spells the path in its own way.
	v.write("job.hcl", v.rerunJobs(vaultBlock+vaultValue("data/app/db", "restart"), vaultBlock+vaultValue("app/db", "restart")))
	v.run("--secret-refresh", "1h")
	v.started(1)

	v.put("app/db", "2")
	v.do("rotate", vaultTask+"/secret.secret/app/db")
	v.await(vaultTask, "waits for the rerun", func(r api.Resource) bool { return len(r.WaitingFor) == 1 && r.WaitingFor[0] == "db/g.0/set" })
	must.Eq(t, "1", v.value())

	v.do("rotate", "db/g.0/set/secret.secret/data/app/db")
	must.Eq(t, "2", v.started(2).value)
	must.Eq(t, "12", v.read("applied"))
}

func TestAnEditRerunsAPrestartTaskBeforeItsMainTaskRestarts(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(version string) {
		note, env := fmt.Sprintf(`echo "$NOMAD_TASK_NAME $V" >> %s`, s.path("notes")), fmt.Sprintf("env { V = %q }\n", version)
		s.write("job.hcl", oneGroup("", shellTask("migrate", "sleep 0.3; "+note, env+"rerun = true\n"+hook("prestart", false))+shellTask("app", note+"; exec sleep 600", env)))
	}
	job("1")
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/app", api.Running)
	s.eventually("the app notes its start", func() bool { return strings.Contains(s.read("notes"), "app") })
	job("2")
	must.StrContains(t, s.do("plan", "job.hcl"), "migrate")
	s.do("reload", "--wait")
	s.eventually("the app notes its restart", func() bool { return strings.Count(s.read("notes"), "app") > 1 })
	must.Eq(t, "migrate 1\napp 1\nmigrate 2\napp 2\n", s.read("notes"))
}

func TestPasswordRotationGoesAsTheGuideShows(t *testing.T) {
	t.Parallel()
	pg, s := servers.StartPostgres(t), newSite(t)
	s.env = []string{
		"PATH=" + filepath.Dir(binary) + ":" + pg.Bin + ":" + os.Getenv("PATH"),
		"PGHOST=" + pg.Host, "PGPORT=" + pg.Port, "PGPASSWORD=" + pg.Password,
	}
	s.write("examples/jobs/rotate-password.hcl", operateSource(t, "examples/jobs/rotate-password.hcl"))
	awaitRestarts := func(n int) {
		for i := range 3 {
			s.await(fmt.Sprintf("shop/app.%d/client", i), "is up", func(r api.Resource) bool { return r.Healthy && r.Restarts == n })
		}
		s.eventually("each has a session", func() bool { return pg.Query("select count(*) from pg_stat_activity where usename = 'shop'") == "3" })
	}
	for _, step := range regexp.MustCompile(`(?m)^\$ (.*)`).FindAllStringSubmatch(operateSource(t, "docs/rotate-a-password.md"), -1) {
		cmd := exec.Command("sh", "-c", step[1])
		cmd.Dir, cmd.Env = s.dir, s.command().Env
		output, err := cmd.CombinedOutput()
		must.NoError(t, err, must.Sprintf("%s\n%s", step[1], output))
		if strings.HasSuffix(step[1], "&") {
			awaitRestarts(0)
		}
	}
	awaitRestarts(1)
	must.NoError(t, pg.LogIn("shop", s.do("var", "get", "db/shop", "password")))
	s.do("stop")
}
