// Package graph turns jobs into nodes, and is the engine less its outside: a run,
// a plan and a simulation each give it a world, and drive its loop.
package graph

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/kinds/artifact"
	"github.com/reconcile/reconcile/engine/internal/kinds/check"
	"github.com/reconcile/reconcile/engine/internal/kinds/confirm"
	"github.com/reconcile/reconcile/engine/internal/kinds/service"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/engine/internal/task/roll"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// Config is what a graph needs beyond its [resource.Env].
type Config struct {
	DataDir      string
	BootID       string
	IssuerKeyTTL time.Duration
	Driver       func(name string) task.Driver
	ProcessFiles task.ProcessFiles

	// SecretsRoot, if set, is where the tasks' secrets/ belong.
	SecretsRoot string

	Host Host
	CPUs []int // those that tasks may be tied to

	// Trusted has the files and folders, besides the jobs' own, that say what the engine runs.
	Trusted []string

	Vault  vault.Config
	Consul consul.Server
	Prober check.Prober
	Dialer confirm.Dialer
	SPIFFE spiffe.Network

	Artifacts artifact.Host

	// ConsulAgent, if set, gets the services whose provider is Consul.
	ConsulAgent *consul.Agent

	// ReplaceCA, if set, returns what stands in for the client of an outside signer.
	ReplaceCA func(signer.CA) signer.CA

	// OnPass, if set, is called after each pass of a node.
	OnPass func(loop.Address)

	// OnForget, if set, is called when nothing is left of a task that has left its job.
	OnForget func(task loop.Address)

	// OnLaunch, if set, is called with the tasks of a new launch, ahead of any pass of theirs.
	OnLaunch func([]*task.Definition)

	// DiscardLaunches, if set, deletes the folders and logs of a job's launches, but for those to keep.
	DiscardLaunches func(job string, keep func(launch string) bool) error
}

// Jobs is a set of valid jobs, and the drivers that they use.
type Jobs struct {
	List    []*jobspec.Job
	Drivers map[string]DriverInfo

	// Files has the text of the job files.
	Files map[string]*hcl.File

	keptSeeds []string // for the runRecord
}

// DriverInfo is what a driver says of itself.
type DriverInfo struct {
	driver.Info
	Schema jobspec.Schema
}

// Graph is the loop, with the tasks in it. Call Restore, then Apply, and then
// drive the loop. Apply may be called again, but by one caller at a time.
type Graph struct {
	Loop    *loop.Loop
	Tasks   *task.Supervisor
	Sockets *spiffe.Sockets

	env       *resource.Env
	config    Config
	vault     *vault.Vault
	registrar *service.Registrar
	extra     []loop.Spec
	active    chan struct{}

	artifacts *artifact.Cache

	run     runRecord
	live    []loop.Address // tasks that were found running, until the first Apply
	applied bool

	volumesTold sync.Map // the names of those whose place the operator has been told
	secretsTold sync.Map // likewise, the drivers that cannot use the SecretsRoot

	// changing is held by Apply, and by a removal while it changes the graph.
	changing  sync.Mutex
	inputs    []loop.Address            // of the tasks of the last Apply
	removals  map[loop.Address]*removal // by instance
	leftovers leftovers

	launchers    map[string]*launcher // by job
	lastJobs     Jobs                 // of the last Apply
	lastTasks    []*task.Definition   // likewise, less those of launches
	launchesHeld bool
	began        time.Time
}

// runKey holds the runRecord.
const runKey = "run"

type runRecord struct {
	Number uint64 `json:"number"`
	Ended  bool   `json:"ended,omitempty"`

	// IssuerURL is kept for a plan, which is not told how the engine is run.
	IssuerURL string `json:"issuer_url,omitempty"`
	Host      Host   `json:"host,omitzero"` // likewise

	// KeysUUIDs is unset in a run of the first release, whose UUIDs depend on no secret.
	// KeptSeeds has a digest for each job file that still has those.
	KeysUUIDs bool     `json:"keys_uuids,omitempty"`
	KeptSeeds []string `json:"kept_seeds,omitempty"`
}

// LastIssuerURL returns the issuer that the last engine on a store had, if that is known.
func LastIssuerURL(s *store.Store) string {
	var run runRecord
	_, _ = s.Get(runKey, &run) // Restore reports the damage
	return run.IssuerURL
}

// New returns an empty graph. Its loop can be poked at once, and the env's Shared
// and Watch, which need that, can be set afterwards.
func New(env *resource.Env, config Config) *Graph {
	g := &Graph{env: env, config: config}
	g.active = make(chan struct{}, 1)
	g.Loop = loop.New(env.Now, g.observe)
	g.Tasks = &task.Supervisor{Env: env, Driver: config.Driver, BootID: config.BootID, ProcessFiles: config.ProcessFiles, Loop: g.Loop}
	g.Sockets = spiffe.NewSockets(env, config.SPIFFE, g.Loop.Poke)
	g.artifacts = artifact.NewCache(env, config.Artifacts, datadir.Artifacts(config.DataDir), g.Loop.Poke)
	g.registrar = service.NewRegistrar(env, config.ConsulAgent, config.DataDir)
	g.vault = vault.New(env, config.Vault, vault.Graph{Tasks: g.Tasks.Known, Wake: g.Loop.Poke})
	return g
}

// AddNodes adds nodes that belong to no job, from the next Apply on.
func (g *Graph) AddNodes(specs ...loop.Spec) { g.extra = append(g.extra, specs...) }

// Activity has a token if NoteActivity was called since the last one was taken.
func (g *Graph) Activity() <-chan struct{} { return g.active }

// NoteActivity gives Activity a token, as each pass of a node does.
func (g *Graph) NoteActivity() {
	select {
	case g.active <- struct{}{}:
	default:
	}
}

// observe tells of each failure once, and of its end.
func (g *Graph) observe(before, after loop.View) {
	g.NoteActivity()
	if g.config.OnPass != nil {
		g.config.OnPass(after.Address)
	}
	failed, had := after.Err != nil && !after.Passive, before.Err != nil && !before.Passive
	switch {
	case failed && !loop.SameError(before.Err, after.Err):
		g.env.Emit(event.Event{Address: after.Address, Type: event.Failed, Form: "{address}: {error}", Err: after.Err})
	case had && after.Err == nil && after.Output != nil:
		g.env.Emit(event.Event{Address: after.Address, Type: event.Recovered, Form: "{address} recovered"})
	}
}

// Restore asks the drivers about every stored process. It writes nothing.
func (g *Graph) Restore(ctx context.Context) error {
	found, err := g.env.Store.Get(runKey, &g.run)
	if errors.Is(err, store.ErrDamaged) {
		// Carrying on with the last run repeats no batch task.
		g.env.Emit(event.Event{Type: event.Warning, Reason: event.RecordDamaged, Form: "working out the run from its tasks: {error}", Err: err})
		g.run.Number, err = task.LatestRun(g.env.Store)
		found = true
	}
	if err != nil {
		return err
	}
	if g.env.Run = g.run.Number; g.run.Ended || !found {
		g.env.Run++
	}
	g.began = g.env.Now()
	g.addSources()
	g.Tasks.Turns = roll.New(g.env.Shared, g.env.Node)
	g.live, err = g.Tasks.Survey(ctx)
	return err
}

// Apply makes jobs the graph. It calls before, if set, ahead of any pass, with their tasks
// and then those that are Leaving. What the store has of other jobs is stopped and removed
// if prune is set, and is otherwise left alone, which is an error if any of it runs. After
// an error nothing has changed.
func (g *Graph) Apply(jobs Jobs, prune bool, before func([]*task.Definition)) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	c, err := g.newCompiler(jobs, prune)
	if err == nil {
		err = c.compile()
	}
	if err != nil {
		return err
	}
	writable, err := c.checkVolumes()
	if err != nil {
		return err
	}
	g.env.AddVolumes(writable)
	run := runRecord{Number: g.env.Run, IssuerURL: g.env.IssuerURL, Host: g.config.Host, KeysUUIDs: true, KeptSeeds: jobs.keptSeeds}
	if !reflect.DeepEqual(run, g.run) {
		c.writes = append(c.writes, store.Write{Key: runKey, Record: run})
	}
	if len(c.writes) > 0 {
		if err := g.env.Store.Apply(c.writes...); err != nil {
			return err
		}
	}
	g.run, g.applied, g.live = run, true, nil
	if before != nil {
		before(c.definitions)
	}
	for _, warning := range c.warnings {
		g.env.Emit(warning)
	}
	g.inputs = nil
	for _, def := range c.definitions {
		for _, in := range def.Inputs {
			g.inputs = append(g.inputs, in.Address)
		}
	}
	g.Tasks.Expect(c.tasks)
	g.replaceLaunchers(c)
	g.Loop.Apply(slices.Concat(c.specs, g.replaceRemovals(c), g.extra, []loop.Spec{newSweeper(g.env, g.Loop, g.vault), g.vault.Discards()}))
	g.Tasks.Applied(c.definitions)
	return nil
}

// newCompiler works out which jobs an Apply is about, and refuses to leave out one that runs.
func (g *Graph) newCompiler(jobs Jobs, prune bool) (c *compiler, err error) {
	c = &compiler{Graph: g, jobs: jobs}
	if c.files, err = loadJobFiles(g.env.Store); err != nil {
		return nil, err
	}
	if c.leaving, err = loadLeaving(g.env.Store); err != nil {
		return nil, err
	}
	if err = c.loadLaunchers(); err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for _, job := range jobs.List {
		named[job.Name] = true
	}
	// A job that was pruned goes on leaving.
	for instance := range c.leaving {
		named[instance.Job()] = named[instance.Job()] || c.files.last.Files[instance.Job()] == 0
	}
	for job := range c.launching.byJob {
		named[job] = named[job] || c.files.last.Files[job] == 0
	}
	c.inScope = func(job string) bool { return prune || named[job] }

	c.running = map[loop.Address]bool{}
	for _, address := range g.live {
		c.running[address] = true
	}
	for _, v := range g.Loop.Views() {
		if state, _ := v.Output.(*resource.TaskState); v.Kind == resource.TaskKind && (state == nil || (!state.Ended && !state.Denied)) {
			c.running[v.Address] = true
		}
	}
	for _, job := range slices.Sorted(maps.Keys(g.launchers)) {
		if n := g.launchers[job]; n.job != nil && !n.history.Stopped && !c.inScope(job) {
			return nil, fmt.Errorf("job %s is periodic or parameterized and is in none of the files; name its file too, or pass --prune to remove it", job)
		}
	}
	dropped := map[string]bool{}
	for address := range c.running {
		if job := address.Job(); !c.inScope(job) {
			dropped[job] = true
		}
	}
	if len(dropped) > 0 {
		return nil, fmt.Errorf("job %s has tasks running from this data directory and is in none of the files; name its file too, or pass --prune to stop it",
			strings.Join(slices.Sorted(maps.Keys(dropped)), ", "))
	}
	return c, nil
}

// replaceRemovals makes a compile's removals the graph's, and returns their nodes.
func (g *Graph) replaceRemovals(c *compiler) (specs []loop.Spec) {
	old := g.removals
	g.removals, g.leftovers = map[loop.Address]*removal{}, c.leftovers
	for _, r := range c.removals {
		r.done, g.removals[r.instance], specs = g.Tasks.KeepBusy(), r, append(specs, r.spec())
	}
	for _, r := range old {
		r.done()
	}
	return specs
}

// Finish ends the run and has its Vault credentials revoked, unless a task has yet to
// end. It is for when the loop has stopped, and returns the tasks that failed.
func (g *Graph) Finish() (failed []loop.Address, err error) {
	over, outlived := !g.Tasks.StandsBy(), map[string]bool{} // by job
	for _, v := range g.Loop.Views() {
		if v.Kind != resource.TaskKind {
			continue
		}
		state, _ := v.Output.(*resource.TaskState)
		if state != nil && state.External {
			outlived[v.Address.Job()] = true
		}
		if over = over && state != nil && (state.Ended || state.Denied); state != nil && state.Failed && !state.Denied && v.Address.Parts().Launch == "" {
			failed = append(failed, v.Address)
		}
	}
	if g.registrar.Finish(over); !over {
		return failed, nil
	}
	// In one write, so that no next run can start a task on what is then revoked.
	writes, unread := g.vault.EndRun(outlived)
	g.run.Ended = true
	if err = g.env.Store.Apply(append(writes, store.Write{Key: runKey, Record: g.run})...); err == nil {
		err = g.vault.Revoke()
	}
	return failed, errors.Join(unread, err)
}
