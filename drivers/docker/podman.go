package docker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

// PodmanPlugin returns the podman driver. It finds the service by CONTAINER_HOST, or else at
// the socket that podman.socket gives the driver's user.
func PodmanPlugin() driver.Plugin {
	sockets := func() string { return os.Getenv(socketsVariable) }
	return dialect{decode: decodePodman, connect: connectPodman, authFiles: podmanAuthFiles, sockets: sockets}.plugin(driver.Info{
		Name:    "podman",
		Options: driver.OptionsOf[podmanConfig](),
		Unsupported: []string{
			"arch", "cpu_cfs_period", "cpu_hard_limit", "init_path", "os", "static_ips", "static_macs", "variant",
		},
	})
}

func runtimeDir() string {
	return cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), fmt.Sprintf("/run/user/%d", os.Geteuid()))
}

func connectPodman() (*client.Client, error) {
	run := "/run"
	if os.Geteuid() != 0 {
		run = runtimeDir()
	}
	return client.New(client.WithHost(cmp.Or(os.Getenv("CONTAINER_HOST"), "unix://"+run+"/podman/podman.sock")))
}

func podmanAuthFiles() []string {
	if file := os.Getenv("REGISTRY_AUTH_FILE"); file != "" {
		return []string{file}
	}
	return append([]string{
		filepath.Join(runtimeDir(), "containers/auth.json"),
		fmt.Sprintf("/run/containers/%d/auth.json", os.Geteuid()),
		filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home(), ".config")), "containers/auth.json"),
	}, dockerAuthFiles()...)
}

// podmanConfig is a podman task's config block. docs/drivers.md describes each option.
type podmanConfig struct {
	Socket string `json:"socket"`

	Image            string    `json:"image" driver:"required"`
	ForcePull        bool      `json:"force_pull"`
	ImagePullTimeout duration  `json:"image_pull_timeout"`
	AuthSoftFail     bool      `json:"auth_soft_fail"`
	Auth             *authPair `json:"auth"`

	Entrypoint []string          `json:"entrypoint"`
	Command    string            `json:"command"`
	Args       []string          `json:"args"`
	WorkingDir string            `json:"working_dir"`
	Init       *bool             `json:"init"`
	TTY        bool              `json:"tty"`
	Labels     map[string]string `json:"labels"`
	Logging    struct {
		Driver  string              `json:"driver"`
		Options []map[string]string `json:"options"`
	} `json:"logging"`

	Ports          []string          `json:"ports"`
	PortMap        map[string]uint16 `json:"port_map"`
	PublishAddress address           `json:"publish_address"`
	NetworkMode    string            `json:"network_mode"`
	IPv4Address    address           `json:"ipv4_address"`
	IPv6Address    address           `json:"ipv6_address"`
	Hostname       string            `json:"hostname"`
	ExtraHosts     []string          `json:"extra_hosts"`

	Volumes        []string `json:"volumes"`
	Tmpfs          []string `json:"tmpfs"`
	Devices        []string `json:"devices"`
	ReadonlyRootfs bool     `json:"readonly_rootfs"`

	Privileged      bool              `json:"privileged"`
	CapAdd          []string          `json:"cap_add"`
	CapDrop         []string          `json:"cap_drop"`
	SecurityOpt     []string          `json:"security_opt"`
	SELinuxOpts     []string          `json:"selinux_opts"`
	AppArmorProfile string            `json:"apparmor_profile"`
	Sysctl          map[string]string `json:"sysctl"`
	Userns          string            `json:"userns"`

	MemoryReservation size              `json:"memory_reservation"`
	MemorySwap        size              `json:"memory_swap"`
	MemorySwappiness  *int64            `json:"memory_swappiness"`
	PidsLimit         *int64            `json:"pids_limit"`
	ShmSize           size              `json:"shm_size"`
	Ulimit            map[string]string `json:"ulimit"`
}

// size is a number of bytes, or -1 for no limit.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	if string(text) == "-1" {
		*s = -1
		return nil
	}
	n, err := units.RAMInBytes(string(text))
	if err != nil {
		return errors.New(`want bytes, with k, m or g for larger units`)
	}
	*s = size(n)
	return nil
}

// decodePodman puts a podman task's config in the docker driver's terms.
func decodePodman(spec driver.Task) (config, error) {
	var p podmanConfig
	if err := spec.Decode(&p); err != nil {
		return config{}, err
	}
	if transport, _, _ := strings.Cut(p.Image, ":"); transport == "oci-archive" || transport == "docker-archive" {
		return config{}, driver.BadOption("image", "an archive is not loaded; use podman load, and name the image")
	}
	if strings.HasPrefix(p.NetworkMode, "task:") {
		return config{}, driver.BadOption("network_mode", `tasks share a network by mode = "bridge" in their group's network block`)
	}
	c := config{
		Image: strings.TrimPrefix(p.Image, "docker://"), ForcePull: p.ForcePull, ImagePullTimeout: p.ImagePullTimeout,
		AuthSoftFail: p.AuthSoftFail, Auth: p.Auth,

		Entrypoint: p.Entrypoint, Command: p.Command, Args: p.Args, WorkDir: p.WorkingDir, Init: p.Init, TTY: p.TTY, Labels: p.Labels,

		Ports: p.Ports, PortMap: p.PortMap, PublishAddress: p.PublishAddress, NetworkMode: p.NetworkMode,
		IPv4Address: p.IPv4Address, IPv6Address: p.IPv6Address, Hostname: p.Hostname, ExtraHosts: p.ExtraHosts,

		Volumes: p.Volumes, Tmpfs: p.Tmpfs, ReadonlyRootfs: p.ReadonlyRootfs,

		Privileged: p.Privileged, CapAdd: p.CapAdd, CapDrop: p.CapDrop, SecurityOpt: p.SecurityOpt, Sysctl: p.Sysctl, UsernsMode: p.Userns,

		PidsLimit: p.PidsLimit, ShmSize: int64(p.ShmSize), Ulimit: p.Ulimit,
		memoryReservation: int64(p.MemoryReservation), memorySwap: int64(p.MemorySwap), memorySwappiness: p.MemorySwappiness,
		socket: p.Socket,
	}
	// "nomad" asks for the task's own logs, which it always has.
	if p.Logging.Driver != "nomad" {
		c.Logging.Type, c.Logging.Config = p.Logging.Driver, map[string]string{}
		for _, options := range p.Logging.Options {
			maps.Copy(c.Logging.Config, options)
		}
	}
	for _, option := range p.SELinuxOpts {
		c.SecurityOpt = append(c.SecurityOpt, "label="+option)
	}
	if p.AppArmorProfile != "" {
		c.SecurityOpt = append(c.SecurityOpt, "apparmor="+p.AppArmorProfile)
	}
	for i, entry := range p.Devices {
		parts := strings.Split(entry, ":")
		if len(parts) == 2 && !strings.HasPrefix(parts[1], "/") {
			parts = slices.Insert(parts, 1, "")
		}
		if len(parts) > 3 || parts[0] == "" {
			return config{}, driver.BadOption("devices", "entry %d is not HOST[:CONTAINER][:PERMISSIONS]", i+1)
		}
		parts = append(parts, "", "")
		c.Devices = append(c.Devices, device{HostPath: parts[0], ContainerPath: parts[1], CgroupPermissions: parts[2]})
	}
	return c, nil
}
