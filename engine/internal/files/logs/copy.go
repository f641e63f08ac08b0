package logs

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/internal/files/watch"
)

// Options says what Copy copies.
type Options struct {
	Stdout, Stderr bool

	// Tail is how many of the last lines of each stream to begin with. Negative means all.
	Tail int

	// Follow goes on with new output until the context ends.
	Follow bool
}

// Copy writes the output that is kept in dir, byte for byte. A folder that does
// not exist has none yet. When following, the end of ctx is no error.
func Copy(ctx context.Context, stdout, stderr io.Writer, dir string, o Options) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	c := copier{dir: dir, follow: o.Follow}
	if o.Stdout {
		c.streams = append(c.streams, &copied{name: stdoutName, to: stdout})
	}
	if o.Stderr {
		c.streams = append(c.streams, &copied{name: stderrName, to: stderr})
	}

	changed := make(chan struct{}, 1)
	if o.Follow {
		watcher, err := watch.New(hclog.NewNullLogger(), func(string) {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
		if err != nil {
			return err
		}
		defer watcher.Close()
		watcher.SetFolder(dir, dir)
	}
	if err := c.seek(o.Tail); err != nil {
		return err
	}
	for ctx.Err() == nil {
		more, err := c.turn()
		if err != nil || (!more && !o.Follow) {
			return err
		}
		if !more {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
	if o.Follow {
		return nil
	}
	return ctx.Err()
}

type copier struct {
	dir     string
	follow  bool
	streams []*copied
}

type copied struct {
	name    string
	to      io.Writer
	at, end position // end is where to stop when not following
}

func (c copier) seek(tail int) error {
	dir, err := openFolder(c.dir)
	if err != nil {
		return err
	}
	defer dir.close()
	for _, s := range c.streams {
		files := dir.series(s.name)
		if s.end, err = files.end(); err == nil && tail >= 0 {
			s.at, err = files.tail(s.end, tail)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// turn copies a chunk of each stream, and reports whether there was any.
func (c copier) turn() (more bool, err error) {
	dir, err := openFolder(c.dir)
	if err != nil {
		return false, err
	}
	defer dir.close()
	for _, s := range c.streams {
		if !c.follow && !s.at.before(s.end) {
			continue
		}
		data, _, err := dir.series(s.name).next(&s.at)
		if err == nil && len(data) > 0 {
			more = true
			_, err = s.to.Write(data)
		}
		if err != nil {
			return false, err
		}
	}
	return more, nil
}

// Tasks returns the addresses, of three parts each, that have a folder under root.
func Tasks(root string) []string {
	addresses, _ := fs.Glob(os.DirFS(root), "*/*/*") // fails for a bad pattern only
	return addresses
}
