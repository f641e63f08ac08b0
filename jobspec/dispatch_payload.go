package jobspec

import (
	"path"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// DispatchPayload is a dispatch_payload block.
type DispatchPayload struct {
	Destination string // empty if the block names no file
	Range       hcl.Range
}

var dispatchPayloadSchema = &blockSchema{args: "file", public: "file"}

func init() {
	registerInput(inputBlock[DispatchPayload]{name: "dispatch_payload", schema: dispatchPayloadSchema, decode: (*decoder).dispatchPayload})
}

func (d *decoder) dispatchPayload(n *node) *DispatchPayload {
	b, file := &DispatchPayload{Range: n.rng}, n.word("file", "")
	if d.source.group.job.Parameterized == nil {
		d.warnf(n.rng, ruleSettingHasNoEffect, "Only a job with a parameterized block gets a payload.")
	}
	if file == "" {
		return b
	}
	clean := path.Join("local", file)
	if problem := destinationProblem(file, clean); problem != "" {
		d.errorf(n.at("file"), ruleInvalidDestination, "%q %s.", file, problem)
		return b
	}
	if strings.Contains(file, "${") {
		d.warnf(n.at("file"), RuleUnknownRuntimeVariable, "file is read with the job, so a run-time variable in it stays as it is typed.")
	}
	b.Destination = clean
	d.writesFile(n, clean)
	return b
}
