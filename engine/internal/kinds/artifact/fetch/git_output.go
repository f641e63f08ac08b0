package fetch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os/exec"
)

// maxOutput bounds what is kept of a command's output.
const maxOutput = 4 << 20

var errTalkative = errors.New("git printed more than is of any use")

// runInto is [exec.Cmd.Run], but WaitDelay does not cut stdout short. Only the context does.
func runInto(ctx context.Context, cmd *exec.Cmd, stdout io.Writer) error {
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = pipe.Close() })()
	_, err = io.Copy(stdout, pipe)
	return cmp.Or(err, cmd.Wait())
}

// items splits what is written to it at each NUL.
type items struct {
	each  func(string) error
	wrote func()
	fail  func(error)
	rest  []byte
}

func (s *items) Write(p []byte) (n int, err error) {
	s.wrote()
	s.rest = append(s.rest, p...)
	for err == nil {
		switch item, rest, whole := bytes.Cut(s.rest, []byte{0}); {
		case whole:
			s.rest, err = rest, s.each(string(item))
		case len(item) > maxOutput:
			err = errTalkative
		default:
			return len(p), nil
		}
	}
	s.fail(err)
	return 0, err
}

// tail keeps the end of what is written to it.
type tail struct {
	text  []byte
	wrote func()
}

func (t *tail) Write(p []byte) (int, error) {
	const most = 16 << 10
	t.wrote()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-most):]
	return len(p), nil
}
