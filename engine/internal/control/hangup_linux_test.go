package control

import (
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

// hungUp is a connection whose engine has answered, and closed it at the end of the JSON.
type hungUp struct {
	net.Conn
	answer io.Reader
}

func (c hungUp) Read(p []byte) (int, error) { return c.answer.Read(p) }
func (hungUp) Close() error                 { return nil }

func (hungUp) Write(p []byte) (int, error) {
	if string(p) == "\r\n" {
		return 0, syscall.EPIPE
	}
	return len(p), nil
}

func TestAnAnswerIsReadThoughTheEngineHasHungUp(t *testing.T) {
	call := func(answer string) error {
		conn := hungUp{answer: strings.NewReader("HTTP/1.1 100 Continue\r\n\r\n" + answer)}
		return exec.converse(t.Context(), newExchange(conn, "."), execRequest{}, nil, nil)
	}
	must.EqError(t, call("HTTP/1.1 200 OK\r\n\r\n"+`{"error":"it is not running"}`), "it is not running")
	must.ErrorIs(t, call(""), errCutOff)
}
