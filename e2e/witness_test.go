package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// witnessScript notes in local/journal each start and signal, with its pid and
// what local/value then holds.
const witnessScript = `note() { echo "$1 $$ $(cat local/value 2>/dev/null)" >> local/journal; }
trap 'note HUP' HUP
trap 'note USR1' USR1
trap 'note TERM; exit 0' TERM
note start
while :; do sleep 5 & wait $!; done`

// witness returns a task block that runs witnessScript, with more blocks inside it.
func witness(name, blocks string) string {
	return shellTask(name, witnessScript, blocks)
}

// shellTask returns a task block that runs a script.
func shellTask(name, script, blocks string) string {
	return fmt.Sprintf(`task %q {
  driver = "raw_exec"
  config {
    command = "/bin/sh"
    args    = ["-c", %q]
  }
%s
}
`, name, strings.ReplaceAll(script, "${", "$${"), blocks)
}

// oneGroup returns the job "j" with the one group "g".
func oneGroup(jobBlocks, groupBlocks string) string {
	return fmt.Sprintf("job \"j\" {\n%s\ngroup \"g\" {\n%s\n}\n}\n", jobBlocks, groupBlocks)
}

// valueFrom returns a template block that renders a file of the site to local/value.
func (s *site) valueFrom(name, attributes string) string {
	return fmt.Sprintf("template {\n  destination = \"local/value\"\n  data = %q\n%s\n}\n", fmt.Sprintf("{{ file %q }}", s.path(name)), attributes)
}

// writeProgram writes an executable. No process is forked meanwhile, as it would hold the
// file open for writing, and running that would fail with ETXTBSY.
func (s *site) writeProgram(name, text string) {
	s.t.Helper()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	s.write(name, text)
	must.NoError(s.t, os.Chmod(s.path(name), 0o755))
}

// awaitEngine waits until an engine answers. Before that, a command works on the store itself.
func (s *site) awaitEngine() {
	s.t.Helper()
	s.eventually("the engine answers", func() bool { return s.status() != nil })
}

// note is one line of a witness's journal.
type note struct {
	what  string // start, or the name of a signal
	pid   string
	value string
}

// journal returns the notes of one kind that a witness has made, or all for "".
func (s *site) journal(task, what string) []note {
	var notes []note
	for line := range strings.Lines(s.read(s.taskPath(task, "local/journal"))) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		if len(fields) == 3 && (what == "" || fields[0] == what) {
			notes = append(notes, note{fields[0], fields[1], fields[2]})
		}
	}
	return notes
}

// awaitNote waits for a witness to note something with a value, and returns how
// many notes of that kind it then has.
func (s *site) awaitNote(task, what, value string) (n int) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%s notes %s with %q", task, what, value), func() bool {
		notes := s.journal(task, what)
		n = len(notes)
		return n > 0 && notes[n-1].value == value
	})
	return n
}

// quiesce returns once a witness has noted all that it is going to of what has
// happened so far: nothing is owed, and a marker sent after that has arrived.
func (s *site) quiesce(task string) {
	s.t.Helper()
	s.eventually(task+" runs and is owed nothing", func() bool {
		status := s.status()
		for address, r := range status {
			if strings.HasPrefix(address, task+"/") && r.State == api.Pending {
				return false
			}
		}
		r := status[task]
		starts := s.journal(task, "start")
		return r.State == api.Running && len(r.Owed) == 0 && len(starts) > 0 && starts[len(starts)-1].pid == strconv.Itoa(r.PID)
	})
	before := len(s.journal(task, "USR1"))
	s.do("signal", task, "USR1")
	s.eventually("the marker arrives", func() bool { return len(s.journal(task, "USR1")) > before })
}
