package process

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/cgroup"
	"github.com/reconcile/reconcile/plugins/lineage"
)

// format is that of records and handles.
const format = 1

// configLabel keeps a sealed config from passing for an environment.
const configLabel = "config"

var (
	errUnknown  = driver.Errorf(driver.ErrGone, "there is no such task")
	errRebooted = driver.Errorf(driver.ErrGone, "the machine has restarted since the task started")
	errDamaged  = errors.New("damaged")
	errNewer    = errors.New("written by a newer driver: upgrade this one")
)

// handle is enough to find a task again when its record is lost.
type handle struct {
	Format    int          `json:"format"`
	ID        string       `json:"id"`
	PID       int          `json:"pid"`
	Start     uint64       `json:"start"` // in clock ticks since boot
	Boot      string       `json:"boot"`
	Mark      lineage.Mark `json:"mark"`
	StartedAt time.Time    `json:"started_at"`
	Logs      storedLogs   `json:"logs"`
	Cgroup    cgroup.Group `json:"cgroup,omitempty"`

	// Key opens the config and environment in the record. The engine keeps the one
	// and the driver the other, so that neither can read them alone.
	Key []byte `json:"key,omitempty"`
}

// record is a task's file, which grows by three lines: a header from the driver,
// /proc/self/stat from the new process before it execs, and at last the exit.
// If a stop has to kill what outlived the main process, the exit is written once more.
type record struct {
	header header
	stat   stat
	exit   *driver.Exit
}

type header struct {
	Format    int          `json:"format"`
	Boot      string       `json:"boot"`
	Mark      lineage.Mark `json:"mark"`
	StartedAt time.Time    `json:"started_at"`
	Logs      storedLogs   `json:"logs"`

	// What scripts need.
	Name     string       `json:"name"`
	User     string       `json:"user"`
	Dir      rawPath      `json:"dir"`
	AllocDir rawPath      `json:"alloc_dir"`
	Ports    []storedPort `json:"ports,omitempty"`
	Env      []byte       `json:"env"` // sealed

	Isolation storedIsolation `json:"isolation,omitzero"`

	// A record holds one of these, and is written with the first.
	SealedConfig []byte `json:"sealed_config,omitempty"`
	PlainConfig  []byte `json:"config,omitempty"`
}

type storedLogs struct {
	Root     rawPath `json:"root,omitempty"`
	Dir      rawPath `json:"dir,omitempty"`
	MaxFiles int     `json:"max_files,omitempty"`
	MaxBytes int64   `json:"max_bytes,omitempty"`
}

type storedPort struct {
	Label string `json:"label"`
	Host  int    `json:"host"`
	To    int    `json:"to"`
}

type storedExit struct {
	Code   int       `json:"code"`
	Signal string    `json:"signal,omitempty"`
	At     time.Time `json:"at"`
	Forced bool      `json:"forced,omitempty"`

	OutOfMemory bool `json:"out_of_memory,omitempty"`
}

// rawPath keeps its bytes in JSON, where a string must be UTF-8.
type rawPath string

func (p rawPath) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(p))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

func (p *rawPath) UnmarshalText(text []byte) error {
	s, err := strconv.Unquote(`"` + string(text) + `"`)
	*p = rawPath(s)
	return err
}

func storeLogs(l driver.Logs) storedLogs {
	return storedLogs{Root: rawPath(l.Root), Dir: rawPath(l.Dir), MaxFiles: l.MaxFiles, MaxBytes: l.MaxFileBytes}
}

// decodeVersioned reads the format first, as a newer one may differ in any field.
func decodeVersioned(data []byte, into any) error {
	var version struct {
		Format int `json:"format"`
	}
	switch err := json.Unmarshal(data, &version); {
	case err == nil && version.Format > format:
		return errNewer
	case err != nil || version.Format != format || json.Unmarshal(data, into) != nil:
		return errDamaged
	}
	return nil
}

func decodeHandle(id string, raw []byte) (handle, error) {
	var h handle
	err := decodeVersioned(raw, &h)
	if err == nil && (h.ID != id || h.PID <= 0) {
		err = errDamaged
	}
	if err != nil {
		return handle{}, fmt.Errorf("the task's handle is %w", err)
	}
	return h, nil
}

func encodeHeader(h handle, spec driver.Task, isolation storedIsolation) ([]byte, error) {
	aead, err := newCipher(h.Key)
	if err != nil {
		return nil, err
	}
	head := header{
		Format: format, Boot: h.Boot, Mark: h.Mark, StartedAt: h.StartedAt, Logs: h.Logs,
		Name: spec.Name, User: spec.User, Dir: rawPath(spec.Dir), AllocDir: rawPath(spec.AllocDir), Isolation: isolation,
		SealedConfig: aead.Seal(nil, nil, spec.Config, []byte(configLabel)),
		Env:          aead.Seal(nil, nil, []byte(strings.Join(spec.Env, "\x00")), nil),
	}
	for _, p := range spec.Ports {
		head.Ports = append(head.Ports, storedPort(p))
	}
	line, err := json.Marshal(head)
	return append(line, '\n'), err
}

// readRecord returns [driver.ErrGone] if no process can have got as far as exec, and
// with it the header, if there is one.
func readRecord(name string) (record, error) {
	file, err := openFile(name, unix.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, errUnknown
	} else if err != nil {
		return record{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	if err != nil {
		return record{}, err
	}
	if len(data) == 0 {
		return record{}, errUnknown
	}

	var rec record
	lines := bytes.SplitAfter(data, []byte("\n"))
	if err := decodeVersioned(lines[0], &rec.header); err != nil {
		return record{}, fmt.Errorf("the record %s is %w", name, err)
	}
	if len(lines) == 2 && len(lines[1]) == 0 {
		return rec, errUnknown
	}
	if len(lines) > 2 {
		rec.stat, err = parseStat(lines[1])
	}
	if len(lines) <= 2 || err != nil {
		return record{}, fmt.Errorf("the record %s is %w", name, errDamaged)
	}
	for _, line := range lines[2:] {
		var exit storedExit
		if json.Unmarshal(line, &exit) == nil {
			rec.exit = new(driver.Exit(exit))
		}
	}
	return rec, nil
}

func appendExit(name string, exit driver.Exit) error {
	line, err := json.Marshal(storedExit(exit))
	if err != nil {
		return err
	}
	file, err := openFile(name, unix.O_WRONLY|unix.O_APPEND)
	if err != nil {
		return err
	}
	_, err = file.Write(append(line, '\n'))
	return errors.Join(err, file.Close())
}

func (r record) handle(id string) handle {
	return handle{
		Format: format, ID: id, PID: r.stat.pid, Start: r.stat.start,
		Boot: r.header.Boot, Mark: r.header.Mark, StartedAt: r.header.StartedAt, Logs: r.header.Logs,
		Cgroup: r.header.Isolation.Cgroup,
	}
}

// spec returns the task as it was started, but for what is sealed.
func (r record) spec(id string) driver.Task {
	h := r.header
	spec := driver.Task{ID: id, Name: h.Name, User: h.User, Dir: string(h.Dir), AllocDir: string(h.AllocDir), Config: h.PlainConfig}
	for _, p := range h.Ports {
		spec.Ports = append(spec.Ports, driver.Port(p))
	}
	h.Isolation.addTo(&spec)
	return spec
}

// unseal opens the task's config, and its environment as entries that NUL separates.
func (r record) unseal(key []byte) (config, environ []byte, err error) {
	aead, err := newCipher(key)
	if err != nil {
		return nil, nil, err
	}
	if environ, err = aead.Open(nil, nil, r.header.Env, nil); err != nil || r.header.SealedConfig == nil {
		return r.header.PlainConfig, environ, err
	}
	config, err = aead.Open(nil, nil, r.header.SealedConfig, []byte(configLabel))
	return config, environ, err
}

// keyFor returns the key of a task's record. Made from the engine's, it can be made
// again when the handle is lost.
func (s *supervisor) keyFor(id string) []byte {
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(id))
	return mac.Sum(nil)
}

func newCipher(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
