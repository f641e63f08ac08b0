package control

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/api"
)

// exec is the one call whose request is followed by more: any number of [execInput].
const exec Method[execRequest, execReply] = "exec"

type execRequest struct {
	Task     string        `json:"task"`
	Argv     [][]byte      `json:"argv"` // a string of JSON holds only UTF-8
	Terminal *api.Terminal `json:"terminal,omitempty"`
}

type execInput struct {
	Stdin  []byte            `json:"stdin,omitempty"`
	Closed bool              `json:"closed,omitempty"`
	Resize *api.TerminalSize `json:"resize,omitempty"`
}

type execReply struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	Status int    `json:"status,omitempty"` // in the last
}

// Exec runs a command inside a task, and returns its status as a shell gives it. The
// command is killed if ctx ends. Exec does not wait for a read of Stdin to return.
func (c Client) Exec(ctx context.Context, e api.Exec) (status int, err error) {
	conn, err := dial(ctx, c.socketDir())
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	q := execRequest{Task: e.Task, Terminal: e.Terminal}
	for _, arg := range e.Argv {
		q.Argv = append(q.Argv, []byte(arg))
	}
	err = exec.converse(ctx, newExchange(conn, c.socketDir()), q, func(to *json.Encoder) { sendInput(ctx, to, e) }, func(r execReply) (err error) {
		if status = r.Status; len(r.Stdout) > 0 {
			_, err = e.Stdout.Write(r.Stdout)
		} else if len(r.Stderr) > 0 {
			_, err = e.Stderr.Write(r.Stderr)
		}
		return err
	})
	return status, err
}

func sendInput(ctx context.Context, to *json.Encoder, e api.Exec) {
	typed := make(chan execInput)
	go func() {
		for closed := false; !closed; {
			buffer := make([]byte, 32<<10)
			n, err := e.Stdin.Read(buffer)
			closed = err != nil
			select {
			case typed <- execInput{Stdin: buffer[:n], Closed: closed}:
			case <-ctx.Done():
				return
			}
		}
	}()
	var resized <-chan api.TerminalSize
	if e.Terminal != nil {
		resized = e.Terminal.Resized
	}
	for {
		var next execInput
		select {
		case next = <-typed:
		case size := <-resized:
			next.Resize = &size
		case <-ctx.Done():
			return
		}
		if to.Encode(next) != nil {
			return // the replies say why
		}
	}
}

// HandleExec serves commands that run inside tasks. The context of run ends with the caller.
func HandleExec(mux *http.ServeMux, run func(context.Context, api.Exec) (status int, err error)) {
	mux.HandleFunc("POST "+version+string(exec), func(w http.ResponseWriter, r *http.Request) {
		// The output may wait in a pager for any time, and holds up only its own command.
		out, input := newReplier[execReply](w, 0), json.NewDecoder(r.Body)
		var q execRequest
		err := out.control.EnableFullDuplex()
		if err == nil {
			err = out.receive(func() error { return input.Decode(&q) })
		}
		if err == nil {
			err = out.whileAlive(r.Context(), func(ctx context.Context) error { return q.serve(ctx, input, out, run) })
		}
		out.finish(err)
	})
}

func (q execRequest) serve(ctx context.Context, input *json.Decoder, out *replier[execReply], run func(context.Context, api.Exec) (int, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stdin, typed := io.Pipe()
	resized := make(chan api.TerminalSize, 1)
	e := api.Exec{
		Task: q.Task, Stdin: stdin, Terminal: q.Terminal,
		Stdout: writerFunc(func(p []byte) error { return out.send(execReply{Stdout: p}) }),
		Stderr: writerFunc(func(p []byte) error { return out.send(execReply{Stderr: p}) }),
	}
	for _, arg := range q.Argv {
		e.Argv = append(e.Argv, string(arg))
	}
	if e.Terminal != nil {
		e.Terminal.Resized = resized
	}

	var receiver sync.WaitGroup
	receiver.Go(func() {
		defer cancel()
		receiveInput(input, typed, resized)
	})
	// The last frames get a moment, and then no write waits any more.
	release := context.AfterFunc(ctx, func() { _ = out.control.SetWriteDeadline(time.Now().Add(time.Second)) })
	status, err := run(ctx, e)
	if release(); err == nil {
		err = out.send(execReply{Status: status})
	}
	_, _ = stdin.Close(), out.control.SetReadDeadline(time.Now()) // each ends a wait of the receiver
	receiver.Wait()
	return err
}

// receiveInput returns when the caller has gone.
func receiveInput(from *json.Decoder, stdin *io.PipeWriter, resized chan api.TerminalSize) {
	for {
		var in execInput
		if from.Decode(&in) != nil {
			return
		}
		if len(in.Stdin) > 0 {
			_, _ = stdin.Write(in.Stdin) // the command has ended
		}
		if in.Closed {
			_ = stdin.Close() // never fails
		}
		if in.Resize != nil {
			select {
			case <-resized: // only the last size matters
			default:
			}
			resized <- *in.Resize
		}
	}
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) {
	if err := f(p); err != nil {
		return 0, err
	}
	return len(p), nil
}
