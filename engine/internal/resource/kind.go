package resource

import (
	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is one kind of block that gives a task an input. The list of them is in package graph.
type Kind struct {
	// Name is the kind as addresses spell it. A template's query of the same name is
	// answered by the task's block of this kind.
	Name string

	// Declare describes the task's blocks of this kind. It is pure, and is also called
	// for a job that has errors, in which any setting may be empty.
	Declare func(*jobspec.Task) []Declaration

	// Facts, if set, says what anyone may know of a value of this kind.
	Facts func(*Value) []Fact
}

// Declaration is all that the engine knows of one block before it runs. Validate, graph
// and render stop here. Run and plan go on to call NewNode.
type Declaration struct {
	Kind   string // filled in from the [Kind]
	Name   string // empty if a task can have only one
	Range  hcl.Range
	Change jobspec.ChangeMode

	// Files are what it writes, relative to the task directory. Public are those of
	// them that hold no secret.
	Files, Public []string

	// Installs are the places on the host that get a copy of Files.
	Installs []Install

	// EnvName is the variable that it sets, if it sets one.
	EnvName string

	// Needs is what its arguments tell it to read.
	Needs []Need

	// Fields writes down the settings that a plan compares, apart from Change.
	Fields func(fields.Sheet)

	// NewNode returns the node for one instance of the task. Its output is a [Value],
	// which is most easily done by embedding an [Output].
	NewNode func(env *Env, t *Task, address loop.Address) loop.Node

	// Most kinds leave the rest unset.

	// Template is the text that it renders, which may read more and set more variables.
	Template *jobspec.Template

	// InLaunch says that the task's config or env is computed from its Env, as with an EnvName.
	InLaunch bool

	// InTree is set if it writes a tree of files, whose names only a run can know. It reports
	// whether a path may be among them. Its [Value] has Originals.
	InTree func(rel string) bool

	// FileIsAnswer says that its file holds just what a template's query for it returns.
	FileIsAnswer bool

	// ForDriver says that its files are registry credentials, which the driver is given.
	ForDriver bool

	// Served says that the task fetches it from a socket, which its variable only names.
	// Its [Value] has a Socket.
	Served bool

	// Confirms are the ports that must present the certificate in its answer.
	Confirms []jobspec.Confirm

	// LoginFor lists the queries that the task makes with this block's credential.
	LoginFor []query.Kind
}

// Need is one thing that a block reads: either Shared, or the answer to Query.
type Need struct {
	// Shared is a resource of the whole host, such as a signer.
	Shared loop.Address

	Query query.Query

	// By is the argument that names a file, and At is where it is written.
	By string
	At hcl.Range

	// Original says that the file is the one beside the job, even if a block writes that path.
	Original bool
}

// NeedFile returns the need for the file that an argument names.
func NeedFile(argument, path string, at hcl.Range) Need {
	return Need{Query: query.Query{Kind: query.File, Path: path}, By: argument, At: at}
}
