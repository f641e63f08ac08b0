package loop

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// Address names a node. Stores hold addresses, so their forms are fixed:
//
//	JOB/GROUP.INDEX                  an instance of a group
//	JOB/GROUP.INDEX/TASK             a task
//	JOB/GROUP.INDEX/TASK/KIND.NAME   what belongs to a task; a lone one has no .NAME
//	KIND.NAME                        what the whole host shares
//	JOB/launches                     what launches a periodic or parameterized job
//
// In one launch of such a job, JOB@LAUNCH stands in place of JOB.
// A NAME may hold slashes and dots. This file alone takes an address apart.
type Address string

// NewAddress returns the address of something that the whole host shares.
func NewAddress(kind, name string) Address {
	if name == "" {
		return Address(kind)
	}
	return Address(kind + "." + name)
}

// InstanceAddress returns the address of one instance of a group.
func InstanceAddress(job, group string, index int) Address {
	return Address(job + "/" + group + "." + strconv.Itoa(index))
}

// LaunchesKind is the kind of the node that launches a job.
const LaunchesKind = "launches"

// LaunchesAddress returns the address of the node that launches a job.
func LaunchesAddress(job string) Address { return Address(job).Child(LaunchesKind, "") }

// LaunchName returns JOB@LAUNCH, or with no launch the job's name.
func LaunchName(job, launch string) string {
	if launch == "" {
		return job
	}
	return job + "@" + launch
}

var launchID = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(periodic-\d+|dispatch-\d+-[0-9a-f]{8})$`) })

// SplitLaunchName undoes [LaunchName].
func SplitLaunchName(name string) (job, launch string) {
	if at := strings.LastIndexByte(name, '@'); at > 0 && launchID().MatchString(name[at+1:]) {
		return name[:at], name[at+1:]
	}
	return name, ""
}

// TaskNamed returns the address of a task in the same instance as a.
func (a Address) TaskNamed(name string) Address { return a.Instance() + "/" + Address(name) }

// Child returns the address of something that belongs to a.
func (a Address) Child(kind, name string) Address { return a + "/" + NewAddress(kind, name) }

// Parts is an address, taken apart. What it does not have is empty.
type Parts struct {
	Job, Group string
	Launch     string
	Index      int
	Task       string
	Kind, Name string
}

// Parts takes the address apart. A job's name may hold a dot, so a shared name whose second
// part ends in a number, as in var.app/v.1/db, reads as a task's. Where that matters, ask HasKind first.
func (a Address) Parts() (p Parts) {
	job, rest, _ := strings.Cut(string(a), "/")
	instance, rest, _ := strings.Cut(rest, "/")
	dot := strings.LastIndexByte(instance, '.')
	index, err := strconv.ParseUint(instance[dot+1:], 10, 31)
	if dot < 0 || err != nil {
		p.Kind, p.Name, _ = strings.Cut(string(a), ".")
		if kind, name, _ := strings.Cut(strings.TrimPrefix(string(a), job+"/"), "."); (kind == jobFileKind && strings.HasPrefix(name, "/")) || a == LaunchesAddress(job) {
			return Parts{Job: job, Kind: kind, Name: name}
		}
		return p
	}
	p.Job, p.Launch = SplitLaunchName(job)
	p.Group, p.Index = instance[:dot], int(index)
	p.Task, rest, _ = strings.Cut(rest, "/")
	p.Kind, p.Name, _ = strings.Cut(rest, ".")
	return p
}

// Scope returns JOB@LAUNCH, or JOB outside a launch: the tasks that start and fail together.
func (p Parts) Scope() string { return LaunchName(p.Job, p.Launch) }

// jobFileKind is a kind that belongs to a job and to none of its tasks, as
// JOB/file./ABSOLUTE/PATH.
const jobFileKind = "file"

// HasKind reports whether the address is of a kind that the whole host shares. Unlike
// Parts, it is not misled by a name that reads like an instance's.
func (a Address) HasKind(kind string) bool { return strings.HasPrefix(string(a), kind+".") }

// Job returns the name of the job that the address belongs to, or "".
func (a Address) Job() string { return a.Parts().Job }

// Group returns JOB/GROUP, which all the instances of a group have in common, or "".
func (a Address) Group() string {
	if p := a.Parts(); p.Group != "" {
		return p.Scope() + "/" + p.Group
	}
	return ""
}

// AnyInstance names a task in all the instances of its group, as JOB/GROUP/TASK.
func AnyInstance(job, group, task string) string { return job + "/" + group + "/" + task }

// Instance returns the instance that the address is or belongs to, or "".
func (a Address) Instance() Address {
	if p := a.Parts(); p.Group != "" {
		return InstanceAddress(p.Scope(), p.Group, p.Index)
	}
	return ""
}

// Task returns the task that the address is or belongs to, or "".
func (a Address) Task() Address {
	if name := a.Parts().Task; name != "" {
		return a.TaskNamed(name)
	}
	return ""
}

// Below returns the address as it reads from within owner, or whole if it is not there.
func (a Address) Below(owner Address) string { return strings.TrimPrefix(string(a), string(owner)+"/") }

// WithoutIndex returns the address that all the instances of a group have in common, in
// whatever launch.
func (a Address) WithoutIndex() string {
	p := a.Parts()
	if p.Task == "" {
		return string(a)
	}
	return AnyInstance(p.Job, p.Group, a.Below(a.Instance()))
}

// EndsIn reports whether a user may mean the address by its last parts. The index of an
// instance may be left out.
func (a Address) EndsIn(parts string) bool {
	return strings.HasSuffix("/"+string(a), "/"+parts) || strings.HasSuffix("/"+a.WithoutIndex(), "/"+parts)
}

// Has reports whether parts is empty, or a run of whole parts of the address. The index
// of an instance may be left out.
func (a Address) Has(parts string) bool {
	run := "/" + strings.Trim(parts, "/") + "/"
	return parts == "" || strings.Contains("/"+string(a)+"/", run) || strings.Contains("/"+a.WithoutIndex()+"/", run)
}

// CompareAddresses orders addresses as things are made: what the host shares first, then
// instances by their numbers, and each task after what belongs to it.
func CompareAddresses(a, b Address) int {
	p, q := a.Parts(), b.Parts()
	if p.Task == "" || q.Task == "" {
		return cmp.Or(compareBools(p.Task != "", q.Task != ""), cmp.Compare(a, b))
	}
	return cmp.Or(cmp.Compare(p.Job, q.Job), cmp.Compare(p.Launch, q.Launch), cmp.Compare(p.Group+".", q.Group+"."), cmp.Compare(p.Index, q.Index), cmp.Compare(p.Task, q.Task),
		compareBools(p.Kind == "", q.Kind == ""), cmp.Compare(a, b))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// Strings returns addresses as text.
func Strings(addresses []Address) []string {
	var texts []string
	for _, a := range addresses {
		texts = append(texts, string(a))
	}
	return texts
}
