// Package jobspec reads job files: HCL in, typed jobs with source ranges and
// diagnostics out. It touches no network and no data directory.
//
// A loaded job has its defaults and inheritance applied. Variables that are
// known only at run time, such as ${NOMAD_TASK_DIR}, stand in its strings as
// they were typed, until [Task.Resolve] evaluates the task for one instance.
package jobspec

import (
	"time"

	"github.com/hashicorp/hcl/v2"
)

// Type says whether a job's tasks are meant to end.
type Type string

// The job types. Nomad's system and sysbatch are read as these two.
const (
	Service Type = "service"
	Batch   Type = "batch"
)

// Job is one job block.
type Job struct {
	// Name is the block's label, or its id attribute. Names of jobs, groups and
	// tasks are safe as one element of a path.
	Name      string
	Namespace string
	Region    string
	Type      Type
	Groups    []*Group

	// Signers holds the declared signers, and the built-in one named "default"
	// when the job uses it and no file declares it.
	Signers []*Signer

	// Dir is the absolute path of the folder that holds the job file.
	Dir string

	// Digest changes when the job's text or the values of its variables do.
	Digest [32]byte

	// Sensitive is what must not be shown of the job. It may be nil.
	Sensitive *Sensitive

	Range hcl.Range
}

// Group is a set of tasks that run together, Count times over.
type Group struct {
	Name   string
	Count  int
	Ports  []Port
	Update Update
	Tasks  []*Task
	Range  hcl.Range
}

// Port is a labelled port of each instance of a group.
type Port struct {
	Label  string
	Static int // 0 has the engine pick one
	To     int // the port inside a container; 0 for the same
}

// Update paces the restarts that changes cause among a group's instances.
type Update struct {
	MaxParallel     int // 0 for no limit
	MinHealthyTime  time.Duration
	HealthyDeadline time.Duration // after this long a roll is reported as halted
	IgnoreChecks    bool          // health_check = "task_states"
}

// Task is one task block.
type Task struct {
	Name   string
	Driver string
	User   string
	Leader bool

	Env  map[string]string // the env block alone; see Environ
	Meta map[string]string // of the job, the group and the task, merged

	KillSignal    string // canonical, as "SIGTERM"; empty leaves the choice to the driver
	KillTimeout   time.Duration
	ShutdownDelay time.Duration
	InputTimeout  time.Duration

	Lifecycle Lifecycle
	DependsOn []TaskRef
	Restart   *Restart // nil when neither the task nor its group has the block
	Logs      Logs

	// Identities includes vault_default when Vault needs it and it is not declared.
	Identities    []*Identity
	Certificates  []*Certificate
	CABundles     []*CABundle
	Templates     []*Template
	RegistryAuths []*RegistryAuth
	Vault         *Vault

	// Services holds the task's own and those of its group that fall to it: a
	// group's service falls to the task that it names, or else to each main task.
	Services []*ServiceBlock

	Range       hcl.Range
	DriverRange hcl.Range

	source   *taskSource
	resolved *resolution // nil until Resolve
}

// Hook places a task before or after its group's main tasks.
type Hook string

// The lifecycle hooks. A main task has none.
const (
	Main      Hook = ""
	Prestart  Hook = "prestart"
	Poststart Hook = "poststart"
	Poststop  Hook = "poststop"
)

// Lifecycle is a task's lifecycle block.
type Lifecycle struct {
	Hook    Hook
	Sidecar bool
}

// TaskRef names a task of the same job.
type TaskRef struct {
	Group, Task string
}

// Restart is a restart block, with Nomad's defaults for what it leaves out.
type Restart struct {
	Attempts int
	Interval time.Duration
	Delay    time.Duration
	Fail     bool // mode = "fail": give up, rather than wait for the next interval
}

// Logs bounds what is kept of each of a task's output streams.
type Logs struct {
	MaxFiles     int
	MaxFileBytes int64
	Disabled     bool
}

// ServiceBlock is a service block.
type ServiceBlock struct {
	Name    string
	Port    string // a port label or a number; may be empty
	Address string
	Tags    []string
	Checks  []Check
	Range   hcl.Range
}

// CheckType is how a check probes.
type CheckType string

// The check types.
const (
	CheckHTTP   CheckType = "http"
	CheckTCP    CheckType = "tcp"
	CheckScript CheckType = "script"
)

// Check is a check block, with the port and check_restart of its service applied.
type Check struct {
	Name     string // never empty, and unique within the service
	Type     CheckType
	Port     string
	Interval time.Duration
	Timeout  time.Duration

	SuccessBeforePassing   int
	FailuresBeforeCritical int

	Protocol      string // http or https
	Method        string
	Path          string
	Body          string
	Header        map[string][]string
	TLSServerName string
	TLSSkipVerify bool

	Command string
	Args    []string

	RestartLimit   int // failures in a row that restart the task; 0 for never
	RestartGrace   time.Duration
	IgnoreWarnings bool // a warning does not count towards RestartLimit

	Range hcl.Range
}
