package event

import (
	"errors"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

// Reason says why something happened, or why it stands as it does, in a fixed code.
// Scripts rely on the codes, so none is ever changed. The manual lists them all.
type Reason string

// Why a resource is made, replaced or removed.
const (
	New            Reason = "new"
	Due            Reason = "due"
	ByHand         Reason = "by_hand"
	Edited         Reason = "edited"
	InputChanged   Reason = "input_changed"
	InputMissing   Reason = "input_missing"
	InputUnknown   Reason = "input_unknown"
	Expired        Reason = "expired"
	KeyWithdrawn   Reason = "key_withdrawn"
	ClockWrong     Reason = "clock_wrong"
	FileAltered    Reason = "file_altered"
	BackedUp       Reason = "backed_up"
	Unconfirmed    Reason = "unconfirmed"
	LeftJob        Reason = "left_job"
	NotNeeded      Reason = "not_needed"
	Upgraded       Reason = "upgraded"
	Trusted        Reason = "trusted"
	TrustLagging   Reason = "trust_lagging"
	Revoked        Reason = "revoked"
	NotRenewable   Reason = "not_renewable"
	NotRevoked     Reason = "not_revoked"
	Rotating       Reason = "rotating"
	UpToDate       Reason = "up_to_date"
	ErrorCleared   Reason = "error_cleared"
	UnknownToStore Reason = "unknown_to_store"
)

// Why a download is not there.
const (
	Downloading      Reason = "downloading"
	ChecksumMismatch Reason = "checksum_mismatch"
	BadArchive       Reason = "bad_archive"
	TooLarge         Reason = "too_large"
)

// Why a task starts, stops or waits.
const (
	NotRunning      Reason = "not_running"
	Redefined       Reason = "redefined"
	FoundRunning    Reason = "found_running"
	ChecksPassed    Reason = "checks_passed"
	CheckFailed     Reason = "check_failed"
	ScriptFailed    Reason = "script_failed"
	Completed       Reason = "completed"
	Crashed         Reason = "crashed"
	OutOfMemory     Reason = "out_of_memory"
	Rebooted        Reason = "rebooted"
	SignalUnhandled Reason = "signal_unhandled"
	StartRefused    Reason = "start_refused"
	WaitingForTask  Reason = "waiting_for_task"
	DependencyEnded Reason = "dependency_ended"
	ServiceDown     Reason = "service_down"
	StoppedByHand   Reason = "stopped_by_hand"
	KillTimeout     Reason = "kill_timeout"
	StatusLost      Reason = "status_lost"
	CrashLoop       Reason = "crash_loop"
	RestartStorm    Reason = "restart_storm"
	JobDenied       Reason = "job_denied"
	RollHalted      Reason = "roll_halted"
	Reverted        Reason = "reverted"
	OutOfTurn       Reason = "out_of_turn"
)

// Why a periodic or parameterized job is launched, or is not.
const (
	CatchUp       Reason = "catch_up"
	Overlap       Reason = "overlap"
	LaunchStopped Reason = "launch_stopped"
	LaunchFailed  Reason = "launch_failed"
)

// What goes wrong anywhere, and what the engine does.
const (
	Denied         Reason = "denied"
	Unreachable    Reason = "unreachable"
	OtherError     Reason = "error"
	RecordDamaged  Reason = "record_damaged"
	DiskFailing    Reason = "disk_failing"
	EventsDropped  Reason = "events_dropped"
	Reloaded       Reason = "reloaded"
	ReloadRefused  Reason = "reload_refused"
	EngineStopping Reason = "engine_stopping"
	EngineKilling  Reason = "engine_killing"
	EngineLeaving  Reason = "engine_leaving"
	StoreJoined    Reason = "store_joined"

	// Unrecorded stands in for the reason of something that a release without them stored.
	Unrecorded Reason = "unrecorded"
)

// Because returns a cause that people read as text.
func (r Reason) Because(text string) Cause { return Cause{Reason: r, Text: text} }

// Wrap returns an error that reads as err does, and has r for its [ReasonOf].
func (r Reason) Wrap(err error) error { return reasoned{err, r} }

type reasoned struct {
	error
	reason Reason
}

func (e reasoned) Unwrap() error { return e.error }

// ReasonOf returns the reason for an error.
func ReasonOf(err error) Reason {
	if e, ok := errors.AsType[reasoned](err); ok {
		return e.reason
	}
	switch {
	case errors.Is(err, fault.ErrDenied):
		return Denied
	case errors.Is(err, fault.ErrUnreachable):
		return Unreachable
	}
	return OtherError
}
