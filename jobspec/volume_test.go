package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func withVolume(volume string, mounts ...string) string {
	var body string
	for _, m := range mounts {
		body += block("volume_mount", m)
	}
	return inGroup(block(`volume "data"`, volume) + taskBlock("app", body))
}

func TestVolumeMountIsJoinedWithItsVolume(t *testing.T) {
	for _, c := range []struct {
		volume, mount string
		want          VolumeMount
	}{
		{``, `destination = "/var/db/"`, VolumeMount{Source: "db", Destination: "/var/db", Propagation: "private"}},
		{`read_only = true`, "destination = \"local/db\"\nread_only = false", VolumeMount{Source: "db", Destination: "/local/db", ReadOnly: true, Propagation: "private"}},
		{
			`per_alloc = true`, "destination = \"/${NOMAD_TASK_NAME}\"\nread_only = true\npropagation_mode = \"host-to-task\"\nselinux_label = \"Z\"",
			VolumeMount{Source: "db[2]", Destination: "/app", ReadOnly: true, Propagation: "host-to-task", SELinuxLabel: "Z"},
		},
	} {
		task := mustLoadTask(t, withVolume("source = \"db\"\n"+c.volume, "volume = \"data\"\n"+c.mount))
		must.Eq(t, []VolumeMount{c.want}, mustResolve(t, task, testInstance).VolumeMounts, withoutRanges)
	}
}

func TestMistakesInVolumes(t *testing.T) {
	const source, data = `source = "db"`, "volume = \"data\"\n"
	runChecks(t, []check{
		{"no source", inGroup(app + `volume "v" {} # here`), "error: needs a source"},
		{"source that is a path", withVolume(`source = "../key" # here`), "error: volume source"},
		{"twice", inGroup(app + block(`volume "v"`, source) + `volume "v" { source = "b" } # here`), `error: "v"`},
		{"unknown volume", withVolume(source, "volume = \"dat\" # here\ndestination = \"/a\""), `error: Did you mean "data"`},
		{"no destination", inGroup(block(`volume "v"`, source) + taskBlock("a", `volume_mount { volume = "v" } # here`)), "error: needs a volume and a destination"},
		{"root", withVolume(source, data+`destination = "/a/.." # here`), "error: a path below /"},
		{"same destination", withVolume(source, data+`destination = "/a"`, data+`destination = "a/" # here`), "error: same destination"},
		{"label", withVolume(source, data+"destination = \"/a\"\nselinux_label = \"x\" # here"), "error: selinux_label must be"},
	})
}
