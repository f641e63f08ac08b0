package api

import "io"

// Verb is what a [Command] does.
type Verb string

// The verbs.
const (
	Restart Verb = "restart"
	Signal  Verb = "signal"
	Rotate  Verb = "rotate"
	Revoke  Verb = "revoke"
	Start   Verb = "start"
	Stop    Verb = "stop"
)

// Command is something to do to the tasks or resources that an address stands for.
type Command struct {
	Verb Verb `json:"verb"`

	// Address is the ending of the address of a job, group, instance, task or resource.
	Address string `json:"address"`

	Signal string `json:"signal,omitempty"`
	Revoke bool   `json:"revoke,omitempty"`

	// Wait has a restart or a start go on until its tasks are healthy, or one has failed.
	Wait bool `json:"wait,omitempty"`
}

// Result is what a command has come to for one task or resource.
type Result string

// The results. Those from Healthy on end a wait.
const (
	Accepted  Result = "accepted" // it is done, or under way
	PutOff    Result = "put_off"  // it will be done later
	Unneeded  Result = "unneeded"
	Refused   Result = "refused" // it is not done, and will not be
	Healthy   Result = "healthy"
	Completed Result = "completed"
	Down      Result = "stopped"
	Removed   Result = "removed"
	Unhealthy Result = "failed"
)

// Outcome is a [Result], and what it is about.
type Outcome struct {
	Address string `json:"address"`
	Result  Result `json:"result"`
	Detail  string `json:"detail,omitempty"`

	// ExitStatus is that of a batch task that has failed, as a shell gives it, or 0.
	ExitStatus int `json:"exit_status,omitempty"`
}

// Reload asks for the job files to be applied again.
type Reload struct {
	Prune bool

	// Applied is told the files' diagnostics as text, also if they are refused, and
	// what has changed if they are not.
	Applied func(diagnostics string, changes []Change, ok bool)

	// Wait, if set, is told how each task that was changed fares. The reload then goes on
	// until they are all healthy, or one has failed.
	Wait func(Outcome)
}

// Exec is a command to run inside a task.
type Exec struct {
	Task string
	Argv []string

	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// Terminal is nil for a command that gets pipes.
	Terminal *Terminal
}

// Terminal is the one that a user sits at.
type Terminal struct {
	Name    string              `json:"name"` // as in $TERM
	Size    TerminalSize        `json:"size"`
	Resized <-chan TerminalSize `json:"-"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}
