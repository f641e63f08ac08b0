package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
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
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	response, err := post(ctx, dir, string(m), body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusServiceUnavailable {
		why, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // whatever came is the best there is
		return errors.New(strings.TrimSpace(string(why)))
	} else if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the running engine does not know %q (%s); it may be an older release", string(m), strings.ToLower(response.Status))
	}
	for decoder := json.NewDecoder(response.Body); ; {
		var f frame[Reply]
		switch err := decoder.Decode(&f); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return fmt.Errorf("%w: %w", errCutOff, err)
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

func post(ctx context.Context, dir, method string, body []byte) (*http.Response, error) {
	conn, err := dial(ctx, dir)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://engine"+version+method, bytes.NewReader(body))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		_ = conn.Close() // the transport may have done so
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, fmt.Errorf("the engine at %s did not answer in time: %w", filepath.Join(dir, socketName), ctx.Err())
		}
		return nil, fmt.Errorf("%w: asking at %s: %w", errCutOff, filepath.Join(dir, socketName), err)
	}
	return response, nil
}
