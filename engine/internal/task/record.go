package task

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task/roll"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	// RecordPrefix is where the store keeps tasks, by address.
	RecordPrefix = "task/"

	// indexPrefix starts a key that spells out ADDRESS/DRIVER/ID of a task's
	// process. It is how the process is found if the task's record is damaged.
	indexPrefix = "process/"
)

// record is all that must outlast the engine.
type record struct {
	Run     uint64   `json:"run"`
	Process *process `json:"process,omitempty"`

	// Service is set for an external task.
	Service *service `json:"service,omitempty"`

	// Leftover is a process that has exited, and that its driver may still know.
	Leftover *ref  `json:"leftover,omitempty"`
	LastExit *exit `json:"last_exit,omitempty"`

	Started  bool `json:"started,omitempty"`
	Restarts int  `json:"restarts,omitempty"`

	// Released is set from when the task ends until it next starts. Its leases may have
	// been revoked meanwhile, so it needs current inputs, as for a first start.
	Released bool `json:"released,omitempty"`

	// Resume is the restart under way, between its stop and its start.
	Resume *stop `json:"resume,omitempty"`

	// Ended is set when the task will not start again in this run. If it failed,
	// Failure says why and FailedSpec is the spec whose change would revive it.
	Ended      bool         `json:"ended,omitempty"`
	Failure    string       `json:"failure,omitempty"`
	FailedFor  event.Reason `json:"failed_for,omitempty"`
	FailedSpec string       `json:"failed_spec,omitempty"`

	// MainRan says of a poststop task that it has a main task to clean up after, even if an
	// edit has since renamed that.
	MainRan bool `json:"main_ran,omitempty"`

	// CoversResources says that the specs in this record have the task's resources in them.
	CoversResources bool `json:"covers_resources,omitempty"`

	// Dismissed is how the task was last known to be dismissed.
	Dismissed Dismissal `json:"dismissed,omitempty"`

	// EndedIn is the boot in which a task that runs once did so.
	EndedIn string `json:"ended_in,omitempty"`

	Backoff backoff     `json:"backoff,omitzero"`
	Turn    *roll.Claim `json:"turn,omitempty"`
	TurnAt  time.Time   `json:"turn_at,omitzero"`

	// Untried is set from when a task takes new files in its turn until it starts on them.
	Untried bool   `json:"untried,omitempty"`
	Trial   *trial `json:"trial,omitempty"`

	// Last is what the last process was started with. Succeeded says that one has ended well.
	Last      *lastStart `json:"last,omitempty"`
	Succeeded bool       `json:"succeeded,omitempty"`
}

type ref struct {
	Driver string `json:"driver"`
	ID     string `json:"id"`
}

// process is one start of the task. It is stored before the driver hears of it.
type process struct {
	ref
	Spec   string `json:"spec"`
	BootID string `json:"boot_id"`

	// StartedAt is zero until the driver has confirmed the start.
	StartedAt time.Time `json:"started_at,omitzero"`
	Handle    []byte    `json:"handle,omitempty"`
	PID       int       `json:"pid,omitempty"`

	// Given is what the process has been given of each input, by address.
	Given map[loop.Address]given `json:"given,omitempty"`

	Environment *environment `json:"environment,omitempty"`

	// External says that it is a hold on a service, Down why that is not running, and Variables
	// which versions are in the environment of its commands.
	External  bool                              `json:"external,omitempty"`
	Down      string                            `json:"down,omitempty"`
	Variables map[loop.Address]resource.Version `json:"variables,omitempty"`

	// Ports is the host ports that it was given.
	Ports []int `json:"ports,omitempty"`

	// Asked is a restart that was asked for by hand, and granted.
	Asked Verb `json:"asked,omitempty"`

	// Signal is the last that we sent for a change, in case the process dies of it.
	Signal      string    `json:"signal,omitempty"`
	SignalledAt time.Time `json:"signalled_at,omitzero"`

	// How to stop it, for when the job no longer says.
	KillSignal  string        `json:"kill_signal"`
	KillTimeout time.Duration `json:"kill_timeout_ns"`

	Stop *stop `json:"stop,omitempty"`
}

type given struct {
	Version   resource.Version `json:"version"`
	ExpiresAt time.Time        `json:"expires_at,omitzero"`
	Marks     []resource.Mark  `json:"marks,omitempty"`

	// For an input that is to be confirmed: when it was last acted on, and who signed
	// what its ports were last seen to present.
	At      time.Time      `json:"at,omitzero"`
	Signers []loop.Address `json:"signers,omitempty"`
}

type purpose string

const (
	toEnd     purpose = "end"
	toRestart purpose = "restart"
	toFail    purpose = "fail" // the restart policy decides what follows
)

// stop is a decision to stop a process. It is stored first, so that an exit seen
// after a crash is known to be our doing.
type stop struct {
	Purpose purpose   `json:"purpose"`
	At      time.Time `json:"at"`
	OwedAt  time.Time `json:"owed_at,omitzero"`

	// Restarted says that an external service has been, and only the hold is left to end.
	Restarted bool `json:"restarted,omitempty"`

	// Why is the direct causes in one line, and Causes the chains behind them.
	Why     string         `json:"why"`
	Reason  event.Reason   `json:"reason,omitempty"`
	Causes  []string       `json:"causes,omitempty"`
	Reasons []event.Reason `json:"cause_reasons,omitempty"`

	Addresses []loop.Address `json:"cause_addresses,omitempty"`
}

func newStop(purpose purpose, why event.Cause, causes ...event.Cause) stop {
	s := stop{Purpose: purpose, Why: why.Text, Reason: why.Reason, Addresses: event.Addresses(causes)}
	s.Causes, s.Reasons = event.Split(causes)
	return s
}

func (s stop) why() event.Cause { return cmp.Or(s.Reason, event.Unrecorded).Because(s.Why) }

type exit struct {
	Code   int       `json:"code"`
	Signal string    `json:"signal,omitempty"`
	At     time.Time `json:"at"`
	Forced bool      `json:"forced,omitempty"`

	OutOfMemory bool `json:"out_of_memory,omitempty"`
}

func (e exit) public() *driver.Exit { return &driver.Exit{Code: e.Code, Signal: e.Signal, At: e.At} }

func (e exit) failure() event.Cause {
	if e.lost() || e.OutOfMemory {
		return e.reason().Because("it " + e.String())
	}
	return event.Crashed.Because("it " + e.String())
}

// lost reports whether nobody knows how the process ended.
func (e exit) lost() bool { return e.Code < 0 && e.Signal == "" && !e.OutOfMemory }

func (e exit) reason() event.Reason {
	switch {
	case e.Code == 0:
		return event.Completed
	case e.OutOfMemory:
		return event.OutOfMemory
	case e.lost():
		return event.StatusLost
	}
	return event.Crashed
}

func (e exit) String() string {
	switch {
	case e.OutOfMemory:
		return "ran out of memory and was killed"
	case e.Signal != "":
		return "was killed by " + e.Signal
	case e.lost():
		return "ended, with a status that its driver could not learn"
	}
	return fmt.Sprintf("exited with status %d", e.Code)
}

func (r ref) indexKey(address loop.Address) string {
	return indexPrefix + string(address) + "/" + r.Driver + "/" + r.ID
}

// loadRecord reads a task's record. Of a damaged one it rebuilds enough to find
// the process, which is then owed every input, and returns the damage too.
func loadRecord(s *store.Store, address loop.Address) (r record, damage, err error) {
	if _, err = s.Get(RecordPrefix+string(address), &r); !errors.Is(err, store.ErrDamaged) {
		return r, nil, err
	}
	r, damage = record{}, err
	prefix := indexPrefix + address + "/"
	keys, err := s.Keys(string(prefix))
	for _, key := range keys {
		name, id, _ := strings.Cut(strings.TrimPrefix(key, string(prefix)), "/")
		r.Process = unknownProcess(ref{name, id})
	}
	return r, damage, err
}

// unknownProcess returns a process of which only the ID has come down.
func unknownProcess(r ref) *process { return &process{ref: r, KillTimeout: 5 * time.Second} }

// save makes the record durable, if it has changed.
func (n *node) save() error {
	if !n.dirty {
		return nil
	}
	var current ref
	if n.record.Process != nil {
		current = n.record.Process.ref
	}
	writes := []store.Write{{Key: RecordPrefix + string(n.address), Record: n.record}}
	if current != n.indexed && n.indexed.ID != "" {
		writes = append(writes, store.Write{Key: n.indexed.indexKey(n.address)})
	}
	if current != n.indexed && current.ID != "" {
		writes = append(writes, store.Write{Key: current.indexKey(n.address), Record: true})
	}
	if err := n.env.Store.Apply(writes...); err != nil {
		return err
	}
	n.dirty, n.indexed = false, current
	return nil
}
