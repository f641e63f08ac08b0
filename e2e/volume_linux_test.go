package e2e

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"
)

// withVolumes is a job whose task can write to the volume a, and read b.
func withVolumes(rest string) string {
	return oneGroup(`type = "batch"`, `
volume "a" { source = "a" }
volume "b" {
  source    = "b"
  read_only = true
}
`+confined(shellTask("t", "true", `
volume_mount {
  volume      = "a"
  destination = "/a"
}
volume_mount {
  volume      = "b"
  destination = "/b"
}
`+rest)))
}

func TestAWritableVolumeHoldsNothingThatTheEngineTrusts(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range []string{"jobs/job.hcl", "v/job.hcl"} {
		s.write(name, withVolumes(""))
	}
	s.write("jobs/includes.hcl", withVolumes(`env { A = file("../v/text") }`))
	s.write("v/text", "")
	s.write("v/plugins/none", "")
	must.NoError(t, os.Symlink("../jobs", s.path("v/out")))
	for replaced, args := range map[string][]string{
		"v/job.hcl":     {"v/job.hcl"},
		"v/out/job.hcl": {"v/out/job.hcl"},
		"v/text":        {"jobs/includes.hcl"},
		"v/plugins":     {"--plugin-dir", "v/plugins", "jobs/job.hcl"},
		"v/data":        {"--data-dir", "v/data", "jobs/job.hcl"},
		"v/certs":       {"--allow-write", "v/certs", "jobs/job.hcl"},
		"v/inner":       {"--host-volume", "b=v/inner", "jobs/job.hcl"},
	} {
		out, code := s.try(append([]string{"run", "--host-volume", "a=v"}, args...)...)
		must.StrContains(t, out, "could replace "+s.path(replaced)+";")
		must.Eq(t, 1, code)
	}
}

func TestWhatATaskLeavesInAVolumeGivesItNoMoreRights(t *testing.T) {
	t.Parallel()
	needMounts(t)
	for source, denial := range map[string]string{
		"a/reads": "a task can write this template's source", "a/link": "no link may lead out of", "a/plain": "", "b/reads": "",
	} {
		s := newSite(t)
		s.write("private", "canary")
		for _, volume := range []string{"a", "b"} {
			s.write(volume+"/reads", `{{ file "`+s.path("private")+`" }}`)
			must.NoError(t, os.Symlink("../private", s.path(volume+"/link")))
		}
		s.write("a/..v1/plain", "canary")
		must.NoError(t, os.Symlink("..v1/plain", s.path("a/plain")))
		s.write("job.hcl", withVolumes("template {\nsource = \""+source+"\"\ndestination = \"local/out\"\n}"))
		out, code := s.try("run", "--host-volume", "a=a", "--host-volume", "b=b", "--allow-write", "a", "job.hcl")
		must.StrContains(t, out, denial)
		must.Eq(t, denial == "", code == 0, must.Sprint(out))
		must.Eq(t, denial == "", s.read(s.taskPath(theTask, "local/out")) == "canary")
	}
}
