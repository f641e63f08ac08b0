package logs

import (
	"context"
	"io"
)

// Copy writes the output of one task to a writer for each stream.
func Copy(ctx context.Context, stdout, stderr io.Writer, dir string, o Options) error {
	return Read(ctx, []Source{{Dir: dir}}, o, func(c Chunk) error {
		to := stdout
		if c.Stderr {
			to = stderr
		}
		_, err := to.Write(c.Text)
		return err
	})
}
