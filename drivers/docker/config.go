package docker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

// config is a task's config block. docs/drivers.md describes each option.
type config struct {
	Image            string    `json:"image" driver:"required"`
	ForcePull        bool      `json:"force_pull"`
	ImagePullTimeout duration  `json:"image_pull_timeout"`
	AuthSoftFail     bool      `json:"auth_soft_fail"`
	Auth             *authPair `json:"auth"`

	Entrypoint   []string          `json:"entrypoint"`
	Command      string            `json:"command"`
	Args         []string          `json:"args"`
	WorkDir      string            `json:"work_dir"`
	Init         *bool             `json:"init"`
	Interactive  bool              `json:"interactive"`
	TTY          bool              `json:"tty"`
	Labels       map[string]string `json:"labels"`
	Healthchecks struct {
		Disable bool `json:"disable"`
	} `json:"healthchecks"`
	Logging struct {
		Type   string            `json:"type"`
		Driver string            `json:"driver"`
		Config map[string]string `json:"config"`
	} `json:"logging"`

	Ports            []string          `json:"ports"`
	PortMap          map[string]uint16 `json:"port_map"`
	PublishAddress   address           `json:"publish_address"`
	NetworkMode      string            `json:"network_mode"`
	NetworkAliases   []string          `json:"network_aliases"`
	IPv4Address      address           `json:"ipv4_address"`
	IPv6Address      address           `json:"ipv6_address"`
	MACAddress       string            `json:"mac_address"`
	Hostname         string            `json:"hostname"`
	ExtraHosts       []string          `json:"extra_hosts"`
	DNSServers       []string          `json:"dns_servers"`
	DNSSearchDomains []string          `json:"dns_search_domains"`
	DNSOptions       []string          `json:"dns_options"`

	Volumes        []string          `json:"volumes"`
	VolumeDriver   string            `json:"volume_driver"`
	Mount          []mountOption     `json:"mount"`
	Mounts         []mountOption     `json:"mounts"`
	Tmpfs          []string          `json:"tmpfs"`
	ReadonlyRootfs bool              `json:"readonly_rootfs"`
	StorageOpt     map[string]string `json:"storage_opt"`
	Devices        []device          `json:"devices"`

	Privileged   bool              `json:"privileged"`
	CapAdd       []string          `json:"cap_add"`
	CapDrop      []string          `json:"cap_drop"`
	SecurityOpt  []string          `json:"security_opt"`
	GroupAdd     []string          `json:"group_add"`
	Runtime      string            `json:"runtime"`
	Sysctl       map[string]string `json:"sysctl"`
	CgroupnsMode string            `json:"cgroupns"`
	IPCMode      string            `json:"ipc_mode"`
	PIDMode      string            `json:"pid_mode"`
	UsernsMode   string            `json:"userns_mode"`
	UTSMode      string            `json:"uts_mode"`

	CpusetCPUs      string            `json:"cpuset_cpus"`
	MemoryHardLimit uint32            `json:"memory_hard_limit"` // MiB
	OOMScoreAdj     int               `json:"oom_score_adj"`
	PidsLimit       *int64            `json:"pids_limit"`
	ShmSize         int64             `json:"shm_size"`
	Ulimit          map[string]string `json:"ulimit"`

	// Only the podman driver has options for these.
	memoryReservation, memorySwap int64
	memorySwappiness              *int64
	socket                        string
}

type authPair struct {
	Username      string `json:"username"`
	Password      string `json:"password"`
	Email         string `json:"email"` // registries have stopped asking for it
	ServerAddress string `json:"server_address"`
}

type device struct {
	HostPath          string `json:"host_path" driver:"required"`
	ContainerPath     string `json:"container_path"`
	CgroupPermissions string `json:"cgroup_permissions"`
}

type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed <= 0 {
		return errors.New(`it is not a positive duration, such as "10m"`)
	}
	*d = duration(parsed)
	return nil
}

type address netip.Addr

func (a *address) UnmarshalText(text []byte) error {
	if (*netip.Addr)(a).UnmarshalText(text) != nil {
		return errors.New("publish_address, ipv4_address and ipv6_address take an IP address")
	}
	return nil
}

// container turns a task into the request that creates its container. Any option may have
// been made from a secret, so errors and warnings say where a value is, never what.
func (c *config) container(spec driver.Task) (client.ContainerCreateOptions, error) {
	o, err := c.unmounted(spec)
	if err != nil {
		return o, err
	}
	return o, c.addMounts(o.HostConfig, spec)
}

// unmounted is the part of the request that needs no look at the task's folders.
func (c *config) unmounted(spec driver.Task) (client.ContainerCreateOptions, error) {
	// Nomad allows a scheme, which Docker does not.
	c.Image = strings.TrimPrefix(c.Image, "https://")
	if _, err := reference.ParseAnyReference(c.Image); err != nil {
		return client.ContainerCreateOptions{}, driver.BadOption("image", "it is not NAME, NAME:TAG or NAME@DIGEST, with the name in lower case")
	}
	logs, err := json.Marshal(logTarget{spec.Logs.Dir, spec.Logs.MaxFiles, spec.Logs.MaxFileBytes, spec.Logs.Root})
	if err != nil {
		return client.ContainerCreateOptions{}, err
	}
	labels := map[string]string{}
	maps.Copy(labels, c.Labels)
	for _, ours := range []string{labelFiles, labelNetwork, labelSettings, labelHolder} {
		labels[ours] = "" // or an image's would count
	}
	labels[labelID], labels[labelTask], labels[labelLogs] = spec.ID, spec.Name, string(logs)

	memory := int64(c.MemoryHardLimit) << 20
	o := client.ContainerCreateOptions{
		Name: namePrefix + spec.ID,
		Config: &container.Config{
			Image: c.Image, Entrypoint: c.Entrypoint, Cmd: c.Args, WorkingDir: c.WorkDir,
			Env: spec.Env, User: spec.User, Labels: labels,
			Hostname: c.Hostname, OpenStdin: c.Interactive, Tty: c.TTY,
		},
		HostConfig: &container.HostConfig{
			Init:      c.Init,
			LogConfig: container.LogConfig{Type: cmp.Or(c.Logging.Type, c.Logging.Driver), Config: c.Logging.Config},

			NetworkMode: container.NetworkMode(c.NetworkMode), ExtraHosts: c.ExtraHosts,
			DNSSearch: c.DNSSearchDomains, DNSOptions: c.DNSOptions,

			VolumeDriver: c.VolumeDriver, ReadonlyRootfs: c.ReadonlyRootfs, StorageOpt: c.StorageOpt,

			Privileged: c.Privileged, CapAdd: c.CapAdd, CapDrop: c.dropped(), SecurityOpt: c.SecurityOpt,
			GroupAdd: c.GroupAdd, Runtime: c.Runtime, Sysctls: c.Sysctl,
			CgroupnsMode: container.CgroupnsMode(c.CgroupnsMode), IpcMode: container.IpcMode(c.IPCMode),
			PidMode: container.PidMode(c.PIDMode), UsernsMode: container.UsernsMode(c.UsernsMode), UTSMode: container.UTSMode(c.UTSMode),

			OomScoreAdj: c.OOMScoreAdj, ShmSize: c.ShmSize,
			// MemorySwap counts memory and swap together.
			Resources: container.Resources{
				CpusetCpus: c.CpusetCPUs, PidsLimit: c.PidsLimit, Memory: memory, MemorySwap: cmp.Or(c.memorySwap, memory),
				MemoryReservation: c.memoryReservation, MemorySwappiness: c.memorySwappiness,
			},
		},
	}
	if c.Command != "" {
		o.Config.Cmd = append([]string{c.Command}, c.Args...)
	}
	if c.Healthchecks.Disable {
		o.Config.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	}
	if logging := &o.HostConfig.LogConfig; logging.Type == "" {
		// The daemon's copy of the output is what bridges a driver's death.
		logging.Type = "json-file"
		if len(logging.Config) == 0 {
			logging.Config = map[string]string{"max-size": "10m", "max-file": "2"}
		}
	}
	for _, device := range c.Devices {
		o.HostConfig.Devices = append(o.HostConfig.Devices, container.DeviceMapping{
			PathOnHost:        device.HostPath,
			PathInContainer:   cmp.Or(device.ContainerPath, device.HostPath),
			CgroupPermissions: cmp.Or(device.CgroupPermissions, "rwm"),
		})
	}
	err = errors.Join(c.addUlimits(&o), c.addNetwork(&o), c.addPorts(&o, spec))
	if spec.Network != nil && !o.HostConfig.NetworkMode.IsContainer() {
		addDNS(o.HostConfig, spec.Network.DNS)
	}
	return o, err
}

// dropped adds NET_RAW to what the job drops, unless the job has its say on that. With it
// a container could read the traffic of its network, which may be the host's.
func (c *config) dropped() []string {
	named := slices.ContainsFunc(slices.Concat(c.CapAdd, c.CapDrop), func(name string) bool {
		name = strings.TrimPrefix(strings.ToUpper(name), "CAP_")
		return name == "NET_RAW" || name == "ALL"
	})
	if named || c.Privileged {
		return c.CapDrop
	}
	return append(slices.Clone(c.CapDrop), "NET_RAW")
}

func (c *config) addUlimits(o *client.ContainerCreateOptions) error {
	for _, name := range slices.Sorted(maps.Keys(c.Ulimit)) {
		softText, hardText, _ := strings.Cut(c.Ulimit[name], ":")
		soft, softErr := strconv.ParseInt(softText, 10, 64)
		hard, hardErr := strconv.ParseInt(cmp.Or(hardText, softText), 10, 64)
		if softErr != nil || hardErr != nil {
			return driver.BadOption("ulimit", "the ulimit %s is neither a number nor SOFT:HARD", name)
		}
		o.HostConfig.Ulimits = append(o.HostConfig.Ulimits, &container.Ulimit{Name: name, Soft: soft, Hard: hard})
	}
	return nil
}

func (c *config) addNetwork(o *client.ContainerCreateOptions) error {
	for i, server := range c.DNSServers {
		addr, err := netip.ParseAddr(server)
		if err != nil {
			return driver.BadOption("dns_servers", "entry %d is not an IP address", i+1)
		}
		o.HostConfig.DNS = append(o.HostConfig.DNS, addr)
	}
	endpoint := &network.EndpointSettings{Aliases: c.NetworkAliases}
	if v4, v6 := netip.Addr(c.IPv4Address), netip.Addr(c.IPv6Address); v4.IsValid() || v6.IsValid() {
		endpoint.IPAMConfig = &network.EndpointIPAMConfig{IPv4Address: v4, IPv6Address: v6}
	}
	if c.MACAddress != "" {
		mac, err := net.ParseMAC(c.MACAddress)
		if err != nil {
			return driver.BadOption("mac_address", "it is not a MAC address")
		}
		endpoint.MacAddress = network.HardwareAddr(mac)
	}
	if len(endpoint.Aliases) > 0 || endpoint.IPAMConfig != nil || endpoint.MacAddress != nil {
		o.NetworkingConfig = &network.NetworkingConfig{
			EndpointsConfig: map[string]*network.EndpointSettings{cmp.Or(c.NetworkMode, "bridge"): endpoint},
		}
	}
	return nil
}

// notInName matches what a port's label loses in the name of a variable.
var notInName = regexp.MustCompile(`\W`)

// addPorts publishes ports, for TCP and UDP, at the address that the task and its
// neighbours were told of.
func (c *config) addPorts(o *client.ContainerCreateOptions, spec driver.Task) error {
	labels := slices.AppendSeq(slices.Clone(c.Ports), maps.Keys(c.PortMap))
	slices.Sort(labels)
	o.Config.ExposedPorts, o.HostConfig.PortBindings = network.PortSet{}, network.PortMap{}
	for _, label := range slices.Compact(labels) {
		i := slices.IndexFunc(spec.Ports, func(p driver.Port) bool { return p.Label == label })
		if i < 0 {
			return fmt.Errorf("ports: the group's network has no port %q", label)
		}
		if mode := o.HostConfig.NetworkMode; mode == "host" || mode == "none" || mode.IsContainer() {
			continue
		}
		port := spec.Ports[i]
		inside := cmp.Or(c.PortMap[label], uint16(max(port.To, 0)), uint16(port.Host))
		if c.PortMap[label] != 0 {
			name := "NOMAD_PORT_" + notInName.ReplaceAllString(label, "_") + "="
			others := slices.DeleteFunc(slices.Clone(o.Config.Env), func(entry string) bool { return strings.HasPrefix(entry, name) })
			o.Config.Env = append(others, name+strconv.Itoa(int(inside))) //nolint:gocritic // others is a copy of Env
		}
		publish(o, cmp.Or(netip.Addr(c.PublishAddress), advertised(spec)), port.Host, inside)
	}
	return nil
}

func advertised(spec driver.Task) netip.Addr {
	given, _ := netip.ParseAddr(spec.Address) // it is an address, or empty
	return cmp.Or(given, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
}

func publish(o *client.ContainerCreateOptions, at netip.Addr, host int, inside uint16) {
	for _, protocol := range []network.IPProtocol{network.TCP, network.UDP} {
		key, _ := network.PortFrom(inside, protocol) // fails only without a protocol
		o.Config.ExposedPorts[key] = struct{}{}
		o.HostConfig.PortBindings[key] = append(o.HostConfig.PortBindings[key], network.PortBinding{HostIP: at, HostPort: strconv.Itoa(host)})
	}
}

// addDNS fills in the group's settings where the container has none of its own.
func addDNS(host *container.HostConfig, dns driver.DNS) {
	if len(host.DNS) == 0 {
		for _, server := range dns.Servers {
			if addr, err := netip.ParseAddr(server); err == nil { // the engine has checked it
				host.DNS = append(host.DNS, addr)
			}
		}
	}
	if len(host.DNSSearch) == 0 {
		host.DNSSearch = dns.Searches
	}
	if len(host.DNSOptions) == 0 {
		host.DNSOptions = dns.Options
	}
}
