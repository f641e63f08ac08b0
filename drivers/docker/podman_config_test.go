package docker

import (
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/shoenig/test/must"
)

func TestPodmansOptionsAreSpelledAsInNomad(t *testing.T) {
	spec := newTask(t, options{
		"image": "docker://redis:7", "working_dir": "/w", "userns": "keep-id", "shm_size": "1m", "memory_swap": "-1", "memory_reservation": "2g",
		"devices": []string{"/dev/a", "/dev/b:r", "/dev/c:/dev/d:rw"}, "selinux_opts": []string{"disable"}, "apparmor_profile": "p",
		"logging": options{"driver": "journald", "options": []options{{"tag": "a"}}},
	})
	c, err := decodePodman(spec)
	must.NoError(t, err)
	o, err := c.container(spec)
	must.NoError(t, err)
	host := o.HostConfig
	must.Eq(t, []string{"redis:7", "/w", "keep-id"}, []string{o.Config.Image, o.Config.WorkingDir, string(host.UsernsMode)})
	must.Eq(t, []int64{1 << 20, -1, 2 << 30}, []int64{host.ShmSize, host.MemorySwap, host.MemoryReservation})
	must.Eq(t, []string{"label=disable", "apparmor=p"}, host.SecurityOpt)
	must.Eq(t, container.LogConfig{Type: "journald", Config: map[string]string{"tag": "a"}}, host.LogConfig)
	must.Eq(t, []container.DeviceMapping{
		{PathOnHost: "/dev/a", PathInContainer: "/dev/a", CgroupPermissions: "rwm"},
		{PathOnHost: "/dev/b", PathInContainer: "/dev/b", CgroupPermissions: "r"},
		{PathOnHost: "/dev/c", PathInContainer: "/dev/d", CgroupPermissions: "rw"},
	}, host.Devices)
}

func TestPodmansValuesAreCheckedByValidate(t *testing.T) {
	for config, option := range map[string]string{
		`{"image": "oci-archive:/a.tar"}`:          "image",
		`{"image": "a", "network_mode": "task:b"}`: "network_mode",
		`{"image": "a", "devices": [":a"]}`:        "devices",
		`{"image": "a", "shm_size": "large"}`:      "shm_size",
		`{"image": "a", "volumes": ["nocolon"]}`:   "volumes",
	} {
		problems := PodmanPlugin().Info.Problems([]byte(config))
		must.Len(t, 1, problems, must.Sprint(config))
		must.Eq(t, option, problems[0].Option)
	}
}
