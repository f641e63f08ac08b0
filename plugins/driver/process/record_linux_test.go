package process_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// header returns the fields of a task's record, and the lines after them.
func header(t *testing.T, name string) (fields map[string]any, rest []byte) {
	record, err := os.ReadFile(name)
	must.NoError(t, err)
	line, rest, _ := bytes.Cut(record, []byte("\n"))
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	must.NoError(t, decoder.Decode(&fields))
	return fields, rest
}

func TestRecordShowsNeitherConfigNorEnvironment(t *testing.T) {
	r := newRig(t)
	task := r.task("sh", "-c", "exec sleep 600", "canary")
	task.Env = append(task.Env, "SECRET=canary")
	r.start(task)
	fields, _ := header(t, r.record(task))
	must.MapContainsKeys(t, fields, []string{"sealed_config", "env"})
	for name, value := range fields {
		text, _ := value.(string)
		decoded, _ := base64.StdEncoding.DecodeString(text)
		must.StrNotContains(t, text+string(decoded), "canary", must.Sprint(name))
	}
}

func TestRecordWithAPlainConfigStillRunsScripts(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	task.Config = []byte(`{"command": "sleep", "args": ["600"], "work_dir": "local"}`)
	task.Env = append(task.Env, "WORD=kept")
	handle := r.start(task).Handle
	r.killDriver()

	fields, rest := header(t, r.record(task))
	delete(fields, "sealed_config")
	fields["config"] = task.Config
	line, err := json.Marshal(fields)
	must.NoError(t, err)
	must.NoError(t, os.WriteFile(r.record(task), append(append(line, '\n'), rest...), 0o600))

	_, err = r.Recover(t.Context(), task.ID, handle)
	must.NoError(t, err)
	result, err := r.Script(t.Context(), task.ID, []string{"sh", "-c", `echo $WORD ${PWD##*/}`}, time.Hour)
	must.NoError(t, err)
	must.Eq(t, "kept local\n", string(result.Output))
}
