package fetch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/unpack"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

// gitInherits is all that git sees of the engine's environment.
const gitInherits = "PATH HOME USER XDG_CONFIG_HOME TMPDIR SSH_AUTH_SOCK SSL_CERT_FILE SSL_CERT_DIR GIT_SSL_CAINFO " +
	"HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy"

// stderrDelay is how long git's stderr may stay open after its exit. A daemon that it has
// started, such as ssh's shared connection, holds it for good.
const stderrDelay = time.Second

// git runs the git program for one attempt. A password reaches it through its environment, so
// that it is neither in the list of processes nor in the clone's config, which the task gets.
type git struct {
	*Attempt
	url     string // with no password
	scratch string
	env     []string
	secrets []string
	key     *os.File // in memory, if the job has one

	// size and count are of the files that have been let through to a checkout.
	size  int64
	count int
}

func (a *Attempt) clone(ctx context.Context, scratch string, b *unpack.Builder) (v Validator, err error) {
	g, err := newGit(a, scratch)
	if err != nil {
		return v, err
	}
	defer g.key.Close()
	if a.Have.Commit != "" {
		if same, err := g.isAt(ctx, a.Have.Commit); err != nil {
			return v, err
		} else if same {
			return v, ErrUnchanged
		}
	}
	tree := filepath.Join(scratch, "tree")
	args := []string{"clone", "--progress", "--template="}
	// Git cannot make a shallow clone of a commit.
	if shallow := a.Depth > 0 && !isHex(a.Ref); shallow && a.Ref != "" {
		args = append(args, "--depth="+strconv.Itoa(a.Depth), "--branch="+a.Ref)
	} else if shallow {
		args = append(args, "--depth="+strconv.Itoa(a.Depth))
	}
	if _, err := g.run(ctx, scratch, append(args, "--no-checkout", "--", g.url, tree)...); err != nil {
		return v, err
	}
	commit, err := g.checkOut(ctx, tree, cmp.Or(a.Ref, "HEAD"))
	if err != nil {
		return v, err
	}
	return Validator{Commit: commit}, b.AddFolder(ctx, tree)
}

// isHex reports whether a ref looks like the start of a commit's name.
func isHex(ref string) bool {
	_, err := hex.DecodeString(ref + ref)
	return err == nil && len(ref) >= 7
}

// isAt reports whether the server's ref is still at a commit.
func (g *git) isAt(ctx context.Context, commit string) (bool, error) {
	if isHex(g.Ref) && strings.HasPrefix(commit, g.Ref) {
		return true, nil
	}
	names := []string{"HEAD"}
	if g.Ref != "" {
		names = []string{g.Ref, "refs/heads/" + g.Ref, "refs/tags/" + g.Ref, "refs/tags/" + g.Ref + "^{}"}
	}
	list, err := g.run(ctx, g.scratch, append([]string{"ls-remote", "--", g.url}, names...)...)
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(list, commit+"\t"+name+"\n") }), err
}

func newGit(a *Attempt, scratch string) (*git, error) {
	g := &git{Attempt: a, url: a.URL, scratch: scratch}
	for name := range strings.FieldsSeq(gitInherits) {
		if value, set := os.LookupEnv(name); set {
			g.env = append(g.env, name+"="+value)
		}
	}
	// The list of protocols also holds for redirects, submodules and the operator's insteadOf.
	// The ceiling keeps git from taking its config from a repository around the data directory.
	g.env = append(g.env, "GIT_ALLOW_PROTOCOL=http:https:ssh:git", "GIT_CEILING_DIRECTORIES="+a.Dir, "GIT_TERMINAL_PROMPT=0", "GIT_LFS_SKIP_SMUDGE=1", "LC_ALL=C")
	config := [][2]string{
		{"core.hooksPath", os.DevNull}, {"core.fsmonitor", "false"}, {"core.autocrlf", "false"}, {"core.askPass", ""},
		{"gc.auto", "0"}, {"maintenance.auto", "false"},
	}
	if a.Insecure {
		config = append(config, [2]string{"http.sslVerify", "false"})
	}
	if u, err := url.Parse(a.URL); err == nil && u.User != nil {
		user := u.User.Username()
		password, _ := u.User.Password()
		if u.User = url.User(user); strings.HasPrefix(u.Scheme, "http") {
			u.User, g.secrets = nil, []string{cmp.Or(password, user)} // a token may stand alone
			g.env = append(g.env, "RECONCILE_GIT_USER="+user, "RECONCILE_GIT_PASSWORD="+password)
			config = append(config, [2]string{"credential.helper", ""}, [2]string{
				"credential." + u.Scheme + "://" + u.Host + ".helper",
				`!f() { printf 'username=%s\npassword=%s\n' "$RECONCILE_GIT_USER" "$RECONCILE_GIT_PASSWORD"; }; f`,
			})
		}
		g.url = u.String()
	}
	g.env = append(g.env, "GIT_CONFIG_COUNT="+strconv.Itoa(len(config)))
	for i, pair := range config {
		g.env = append(g.env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, pair[0]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, pair[1]))
	}
	ssh := "ssh -o BatchMode=yes"
	if len(a.SSHKey) > 0 {
		// ssh refuses a key with CRLF, or with no line break at its end.
		key := bytes.ReplaceAll(bytes.TrimSpace(a.SSHKey), []byte("\r"), nil)
		var err error
		if g.key, err = inMemory(append(key, '\n')); err != nil {
			return nil, err
		}
		// ssh closes what it inherits, so it reads the key from a shell that stays.
		ssh = `f() { ` + ssh + ` -o IdentitiesOnly=yes -i /proc/$$/fd/3 "$@"; exit; }; f`
	}
	g.env = append(g.env, "GIT_SSH_COMMAND="+ssh, "GIT_SSH_VARIANT=ssh")
	return g, nil
}

func (g *git) run(ctx context.Context, dir string, args ...string) (string, error) {
	var output strings.Builder
	err := g.scan(ctx, dir, func(item string) error {
		if output.WriteString(item); output.Len() > maxOutput {
			return errTalkative
		}
		return nil
	}, args...)
	return output.String(), err
}

// scan hands over each part of a command's output that ends in a NUL, and what is left at the end.
// It ends the command at an error of each, if it stalls, or if what it has written outgrows the limits.
func (g *git) scan(ctx context.Context, dir string, each func(item string) error, args ...string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watchdog := time.AfterFunc(g.Patience, func() { cancel(g.stalled()) })
	defer watchdog.Stop()
	alive := func() { watchdog.Reset(g.Patience) }
	watching.Go(func() { cancel(g.watchSize(ctx, alive)) })

	stdout, stderr := &items{each: each, wrote: alive, fail: cancel}, &tail{wrote: alive}
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = dir, g.env, stderr, stderrDelay
	if g.key != nil {
		cmd.ExtraFiles = []*os.File{g.key}
	}
	isolate(cmd)
	switch err := runInto(ctx, cmd, stdout); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("the git program is not installed, or not in the engine's PATH")
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return g.explain(string(stderr.text), err)
	case len(stdout.rest) > 0:
		return each(string(stdout.rest))
	}
	return nil
}

func (g *git) watchSize(ctx context.Context, grew func()) error {
	const gap = 250 * time.Millisecond
	for wait := gap; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
		began, size, count := time.Now(), int64(0), 0
		_ = filepath.WalkDir(g.scratch, func(_ string, d fs.DirEntry, err error) error {
			if count++; err != nil {
				return nil // git renames as it goes
			}
			if info, err := d.Info(); err == nil && info.Mode().IsRegular() {
				size += info.Size()
			}
			return ctx.Err()
		})
		if wait = max(gap, 4*time.Since(began)); g.received.Swap(size) != size {
			grew()
		}
		if size > g.MaxSize {
			return unpack.TooLarge(g.MaxSize)
		} else if count > unpack.MaxEntries {
			return unpack.TooMany()
		} else if err := taskdir.CheckRoom(g.scratch, 0); err != nil {
			return err
		}
	}
}

// explain picks the first line that tells of a failure, leaving out what the server said.
func (g *git) explain(stderr string, err error) error {
	has := func(text string, words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
	}
	why := err.Error()
	for line := range strings.FieldsFuncSeq(stderr, func(c rune) bool { return c == '\r' || c == '\n' }) {
		if !strings.HasPrefix(line, "remote:") && has(line, "fatal: ", "error: ", "ssh: ", "Permission denied", "Host key verification", "Load key") {
			why = strings.TrimPrefix(strings.TrimPrefix(line, "fatal: "), "error: ")
			break
		}
	}
	for _, secret := range g.secrets {
		if secret != "" {
			why = strings.ReplaceAll(why, secret, "(hidden)")
		}
	}
	// The same failure must read the same at each attempt.
	why = strings.ReplaceAll(why, g.scratch+"/", "")
	if before, rest, timed := strings.Cut(why, " after "); timed && strings.Contains(rest, " ms: ") {
		_, after, _ := strings.Cut(rest, " ms")
		why = before + after
	}
	switch {
	case has(stderr, "No space left on device"):
		return syscall.ENOSPC
	case has(why, "Authentication failed", "could not read Username", "Permission denied (", "error: 401", "error: 403"):
		return fmt.Errorf("%w: git: %.300q", fault.ErrDenied, why)
	case has(why, "unable to access", "unable to connect", "ssh: "):
		return fmt.Errorf("%w: git: %.300q", fault.ErrUnreachable, why)
	}
	return fmt.Errorf("git: %.300q", why)
}
