package docker

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/client"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

func request(spec driver.Task) (client.ContainerCreateOptions, error) {
	var c config
	if err := spec.Decode(&c); err != nil {
		return client.ContainerCreateOptions{}, err
	}
	return c.container(spec)
}

func TestPortsArePublishedOnLoopbackUnlessTheJobSaysOtherwise(t *testing.T) {
	for want, config := range map[string]options{
		`{"80/tcp":[{"HostIp":"127.0.0.1","HostPort":"2001"}],"80/udp":[{"HostIp":"127.0.0.1","HostPort":"2001"}]}`: {"ports": []string{"http"}},
		`{"2002/tcp":[{"HostIp":"0.0.0.0","HostPort":"2002"}],"2002/udp":[{"HostIp":"0.0.0.0","HostPort":"2002"}]}`: {"ports": []string{"db"}, "publish_address": "0.0.0.0"},
		`{"99/tcp":[{"HostIp":"127.0.0.1","HostPort":"2002"}],"99/udp":[{"HostIp":"127.0.0.1","HostPort":"2002"}]}`: {"port_map": options{"db": 99}},
		`{}`: {"ports": []string{"http"}, "network_mode": "host"},
	} {
		spec := newTask(t, config)
		spec.Ports = []driver.Port{{Label: "http", Host: 2001, To: 80}, {Label: "db", Host: 2002}}
		spec.Env = []string{"NOMAD_PORT_db=2002"}
		o, err := request(spec)
		must.NoError(t, err)
		got, err := json.Marshal(o.HostConfig.PortBindings)
		must.NoError(t, err)
		must.Eq(t, want, string(got))
		must.Eq(t, config["port_map"] != nil, o.Config.Env[0] == "NOMAD_PORT_db=99")
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, config := range map[string]options{
		`image: it is not NAME`:   {"image": "Not An Image"},
		`no port "http"`:          {"ports": []string{"http"}},
		`volumes: entry 1`:        {"volumes": []string{"data"}},
		`dns_servers: entry 1`:    {"dns_servers": []string{"dns"}},
		`ulimit nofile`:           {"ulimit": options{"nofile": "1:x"}},
		`mac_address`:             {"mac_address": "x"},
		`not a positive duration`: {"image_pull_timeout": "5"},
		`bind, volume or tmpfs`:   {"mounts": []options{{"type": "nfs", "target": "/a"}}},
		`needs a source`:          {"mount": []options{{"type": "bind", "target": "/a"}}},
	} {
		_, err := request(newTask(t, config))
		must.ErrorContains(t, err, want)
	}
}

func TestALinkLeftByTheTaskReachesNothingOutside(t *testing.T) {
	outside := newTask(t, options{})
	secret := writeAuth(t, outside, "config.json", "docker.io", "a:b")
	for _, link := range []string{"local/file", "../alloc/file"} {
		spec := newTask(t, options{"volumes": []string{link + ":/file"}})
		path := filepath.Join(spec.Dir, link)
		must.NoError(t, os.Symlink(secret, path))
		_, err := request(spec)
		must.ErrorContains(t, err, "escapes")

		spec.RegistryAuth = []string{path}
		_, err = new(config).credentials(spec, "docker.io")
		must.ErrorContains(t, err, "escapes")
	}
}

func TestCredentialsGoOnlyToTheirRegistry(t *testing.T) {
	spec := newTask(t, options{"auth": options{"username": "block", "password": "p", "server_address": "https://a.example/v2/"}})
	spec.RegistryAuth = []string{writeAuth(t, spec, "hub", "https://index.docker.io/v1/", "file:p")}
	var c config
	must.NoError(t, spec.Decode(&c))
	for domain, want := range map[string]string{"a.example": "block", "docker.io": "file", "b.example": ""} {
		encoded, err := c.credentials(spec, domain)
		must.NoError(t, err)
		got, err := authconfig.Decode(encoded)
		must.NoError(t, err)
		must.Eq(t, want, got.Username)
	}
}

func TestEveryOptionIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/drivers.md")
	must.NoError(t, err)
	var names []string
	for _, info := range []driver.Info{Plugin().Info, PodmanPlugin().Info} {
		must.NoError(t, info.Validate())
		names = append(names, info.Unsupported...)
		for _, option := range info.Options {
			names = append(names, option.Name)
		}
	}
	for _, name := range names {
		must.True(t, strings.Contains(string(page), "`"+name+"`"), must.Sprint(name))
	}
}

func TestTheCgroupNamespaceGoesByNomadsName(t *testing.T) {
	o, err := request(newTask(t, options{"cgroupns": "host"}))
	must.NoError(t, err)
	must.Eq(t, "host", o.HostConfig.CgroupnsMode)
}

func TestRawSocketsAreForJobsThatAskForThem(t *testing.T) {
	for _, c := range []struct {
		config options
		want   string
	}{
		{options{}, "NET_RAW"},
		{options{"cap_add": []string{"sys_time"}, "cap_drop": []string{"chown"}}, "chown NET_RAW"},
		{options{"cap_add": []string{"cap_net_raw"}}, ""},
		{options{"cap_add": []string{"all"}}, ""},
		{options{"cap_drop": []string{"all"}}, "all"},
		{options{"privileged": true}, ""},
	} {
		o, err := request(newTask(t, c.config))
		must.NoError(t, err)
		must.Eq(t, c.want, strings.Join(o.HostConfig.CapDrop, " "))
	}
}

func TestValuesAreCheckedWithNoHostAndNoPorts(t *testing.T) {
	for config, want := range map[string][]string{
		`{"image": "a", "ports": ["http"], "volumes": ["local/absent:/b"], "mount": [{"target": "/c"}]}`: nil,
		`{"image": "UPPER"}`:                        {"image"},
		`{"image": "a", "image_pull_timeout": "5"}`: {"image_pull_timeout"},
		`{"image": "a", "ulimit": {"nofile": "many"}, "dns_servers": ["x"], "volumes": ["a"], "mounts": [{"type": "bind", "target": "/c"}]}`: {
			"ulimit", "dns_servers", "volumes", "mounts",
		},
	} {
		var got []string
		for _, p := range Plugin().Info.Problems([]byte(config)) {
			got = append(got, p.Option)
		}
		must.Eq(t, want, got, must.Sprint(config))
	}
}
