package validate

import (
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/jobspec"
)

var ruleJobNamedAsLaunch = jobspec.NewRule("job-named-as-launch", "Job has the name of a launch")

func (c *checker) jobName(job *jobspec.Job) {
	if parent, launch := loop.SplitLaunchName(job.Name); launch != "" {
		c.errorf(job.Range, ruleJobNamedAsLaunch, "That name stands for a launch of the job %q. Give this job another.", parent)
	}
}
