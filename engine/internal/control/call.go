package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	// errCutOff says that a connection ended before its call did.
	errCutOff = errors.New("the engine went away")

	// errSilent says that an engine keeps a connection open, and says nothing on it.
	errSilent = errors.New("did not answer in time")

	// errUnknownMethod says that an engine did nothing, as it does not have a call.
	errUnknownMethod = errors.New("the running engine is of an older release, which cannot do this; restart it from this binary")
)

// call makes a call to the engine whose socket is in dir.
func (m Method[Request, Reply]) call(ctx context.Context, dir string, request Request) (reply Reply, err error) {
	err = m.stream(ctx, dir, request, func(r Reply) error {
		reply = r
		return nil
	})
	return reply, err
}

// stream is call for a method that has any number of replies.
func (m Method[Request, Reply]) stream(ctx context.Context, dir string, request Request, receive func(Reply) error) error {
	conn, err := dial(ctx, dir)
	if err != nil {
		return err
	}
	return m.converse(ctx, newExchange(conn, dir), request, nil, receive)
}

// converse makes a call, and closes its connection. If more is set it runs beside the call,
// to send what follows the request, and is not waited for.
func (m Method[Request, Reply]) converse(ctx context.Context, x *exchange, request Request, more func(*json.Encoder), receive func(Reply) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer x.Close()
	context.AfterFunc(ctx, func() { _ = x.Close() }) // which ends a read
	go x.watchSilence(ctx, cancel)

	if err := x.offer(string(m)); err != nil {
		return x.explain(ctx, err, "nothing was done")
	}
	const unsure = "it may still carry out the command"
	body := httputil.NewChunkedWriter(x)
	err := json.NewEncoder(body).Encode(request)
	if more != nil {
		go more(json.NewEncoder(body))
	} else if err == nil {
		_, err = io.WriteString(x, "0\r\n\r\n")
	}
	// An engine may answer and hang up before the last bytes are sent. The read will tell.
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		return x.explain(ctx, fmt.Errorf("%w: %w", errCutOff, err), unsure)
	}
	x.mayBeSilent.Store(true) // as the first release is, for as long as a call takes
	replies, err := x.response(http.StatusOK)
	if err != nil {
		return x.explain(ctx, err, unsure)
	}
	for decoder := json.NewDecoder(replies); ; {
		var f frame[Reply]
		switch err := decoder.Decode(&f); {
		case err != nil:
			return x.explain(ctx, fmt.Errorf("%w: %w", errCutOff, err), unsure)
		case f.Error != "":
			return errors.New(f.Error)
		case f.Done:
			return nil
		case f.Reply != nil:
			if err := receive(*f.Reply); err != nil {
				return err
			}
		}
	}
}

// exchange is the connection of one call.
type exchange struct {
	net.Conn
	socket string
	reader *bufio.Reader

	reading     atomic.Bool
	silence     atomic.Int64 // in ticks, of the present read
	mayBeSilent atomic.Bool
}

func newExchange(conn net.Conn, dir string) *exchange {
	x := &exchange{Conn: conn, socket: filepath.Join(dir, socketName)}
	x.reader = bufio.NewReader(x)
	return x
}

func (x *exchange) Read(p []byte) (int, error) {
	x.silence.Store(0)
	x.reading.Store(true)
	defer x.reading.Store(false)
	return x.Conn.Read(p)
}

// watchSilence ends a call whose engine is frozen. It counts ticks, so that time in
// which this process is suspended does not count.
func (x *exchange) watchSilence(ctx context.Context, cancel context.CancelCauseFunc) {
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if x.reading.Load() && !x.mayBeSilent.Load() && x.silence.Add(1) >= int64(maxSilence/time.Second) {
			cancel(errSilent)
		}
	}
}

// offer returns once the engine asks for the request. A request that was sent unasked
// would lie in the socket of a frozen engine, and be carried out after its caller gave up.
func (x *exchange) offer(method string) error {
	_, err := fmt.Fprintf(x, "POST %s HTTP/1.1\r\nHost: engine\r\nConnection: close\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n", version+method)
	if err != nil {
		return fmt.Errorf("%w: asking at %s: %w", errCutOff, x.socket, err)
	}
	_, err = x.response(http.StatusContinue)
	return err
}

// response returns the body of the next response, which must have a status.
func (x *exchange) response(status int) (io.Reader, error) {
	response, err := http.ReadResponse(x.reader, nil) //nolint:bodyclose // it ends with the connection
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: asking at %s: %w", errCutOff, x.socket, err)
	case response.StatusCode == status:
		x.mayBeSilent.Store(status == http.StatusOK && response.Header.Get(heartbeatHeader) == "")
		return response.Body, nil
	case response.StatusCode == http.StatusNotFound:
		return nil, errUnknownMethod
	case response.StatusCode == http.StatusOK:
		return nil, fmt.Errorf("%w: asking at %s: it ended as it started", errCutOff, x.socket)
	}
	why, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // whatever came is the best there is
	return nil, errors.New(strings.TrimSpace(string(why)))
}

// explain returns why a call failed, and if that was for lack of an answer, what follows.
func (x *exchange) explain(ctx context.Context, err error, consequence string) error {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errSilent), errors.Is(cause, context.DeadlineExceeded):
		return fmt.Errorf("the engine at %s %w; %s", x.socket, errSilent, consequence)
	case cause != nil:
		return ctx.Err()
	}
	return err
}
