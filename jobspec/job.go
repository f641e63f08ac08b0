package jobspec

import (
	"strings"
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
	// ID is the block's label, or its id attribute. Name is the same with its slashes
	// escaped: the names of jobs, groups and tasks are safe as one element of a path.
	ID, Name  string
	Namespace string
	Region    string
	Type      Type
	Groups    []*Group

	// Each of these is nil unless the job has the block.
	Periodic      *Periodic
	Parameterized *Parameterized

	// Signers holds the declared signers, and the built-in one named "default"
	// when the job uses it and no file declares it.
	Signers []*Signer

	// Dir is the absolute path of the folder that holds the job file.
	Dir string

	// Digest changes when the job's text or the values of its variables do.
	Digest [32]byte

	// Seed is what the job's uuidv4 calls are derived from. It changes with the text
	// of the file and with the values given to its variables, and must not be shown.
	Seed [32]byte

	// Sensitive is what must not be shown of the job. It may be nil.
	Sensitive *Sensitive

	// Source is the file that it was loaded from.
	Source *Source

	Range hcl.Range

	order jobOrder
}

var jobSchema = &blockSchema{
	label:  labelRequired,
	args:   "id:fixed name:fixed namespace:fixed type:service|batch|system|sysbatch ~all_at_once:bool ~datacenters:texts ~node_pool ~priority:number region",
	public: "id name namespace",
	blocks: []nested{
		{"group*", groupSchema}, {"task*", taskSchema}, {"signer*", signerSchema}, {"meta", stringsSchema},
		{"update", updateSchema},
		{"~affinity*", affinitySchema}, {"~constraint*", constraintSchema}, {"~migrate", migrateSchema}, {"~multiregion", multiregionSchema},
		{"reschedule", rescheduleSchema}, {"~spread*", spreadSchema}, {"~ui", uiSchema},
		{"parameterized", parameterizedSchema}, {"periodic", periodicSchema},
	},
	inputs: inheritedInputs,
}

// jobSource is what a job was decoded from, and what its groups inherit.
type jobSource struct {
	*Job
	node   *node
	file   *file
	meta   *entries
	inputs []*node
}

var (
	ruleDuplicateJob  = NewRule("duplicate-job", "Duplicate job")
	ruleJobHasNoTasks = NewRule("job-has-no-tasks", "Job has no tasks")
	ruleJobTooLarge   = NewRule("job-too-large", "Job too large")
)

func (l *loader) job(n *node) *Job {
	job := &Job{
		ID: n.word("id", n.label()), Namespace: n.word("namespace", "default"), Region: n.word("region", "global"),
		Type: Service, Dir: l.file.disk.dir, Range: n.rng,
	}
	job.Name = escapeSlashes(job.ID)
	l.checkName("job", job.Name, n.at("id"))
	for _, name := range []string{"region", "datacenters"} {
		if a := n.attr(name); a != nil && a.runtime {
			l.warnf(a.rng, RuleUnknownRuntimeVariable, "%s is read with the job, so a run-time variable in it stays as it is typed.", name)
		}
	}
	typ := n.word("type", "service")
	if typ == "batch" || typ == "sysbatch" {
		job.Type = Batch
	}
	if typ == "system" || typ == "sysbatch" {
		l.note(typ+" scheduling", n.at("type"))
	}
	l.launching(job, n)
	source := &jobSource{Job: job, node: n, file: l.file, meta: newEntries(n.block("meta"), nil), inputs: inputsOf(n, nil)}
	update := l.update(n.block("update"), Update{MaxParallel: 1, MinHealthyTime: time.Second, HealthyDeadline: 5 * time.Minute})

	groups, signers, instances := names{}, names{}, 0
	partial := n.partial
	for _, b := range n.blocks {
		switch b.name {
		case "signer":
			if s := l.signer(b); signers.declare(l.report, "signer", s.Name, b.rng) {
				job.Signers = append(job.Signers, s)
			}
		case "group", "task":
			g := l.group(source, b, update)
			partial = partial || g.partial
			if groups.declare(l.report, "group", g.Name, b.rng) {
				job.Groups = append(job.Groups, g.Group)
				instances += g.Count * len(g.Tasks)
			}
		}
	}
	if len(job.Groups) == 0 && len(job.Signers) == 0 && !partial {
		l.errorf(n.rng, ruleJobHasNoTasks, "The job %q needs a group with a task.", job.Name)
	}
	if instances > maxInstances {
		l.errorf(n.rng, ruleJobTooLarge, "The job has %d instances of tasks, and may have at most %d.", instances, maxInstances)
	}
	l.order(job, partial)
	return job
}

func (job *jobSource) datacenter() string {
	for _, name := range job.node.words("datacenters") {
		if !strings.Contains(name, "*") {
			return name
		}
	}
	return "dc1"
}

func checkJobNames(jobs []*Job, r *report) {
	seen := map[string]*Job{}
	for _, job := range jobs {
		switch first := seen[job.Name]; {
		case first == nil:
			seen[job.Name] = job
		case first.Range.Filename == job.Range.Filename:
			r.errorf(job.Range, ruleDuplicateJob, "A job named %q is already declared at %s.", job.Name, place(first.Range))
		default:
			// Two versions of one job are worth checking together, though only one can run.
			r.refusef(job.Range, ruleDuplicateJob, "A job named %q is also declared at %s. The two cannot be run together.", job.Name, place(first.Range))
		}
	}
}
