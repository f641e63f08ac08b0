package dialect

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/go-envparse"
)

// ParseEnv reads the KEY=VALUE lines that a template with env = true renders.
// Its errors give the line, and nothing of what is on it.
func ParseEnv(text []byte) (map[string]string, error) {
	if bytes.HasPrefix(text, []byte{0xff, 0xfe}) || bytes.HasPrefix(text, []byte{0xfe, 0xff}) {
		return nil, errors.New("line 1: the text is UTF-16; save it as UTF-8")
	}
	env := map[string]string{}
	number := 0
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\uFEFF"))) {
		number++
		pair, err := envparse.Parse(bytes.NewReader(line))
		if err != nil {
			return nil, fmt.Errorf("line %d: %s", number, envProblem(err))
		}
		for name, value := range pair {
			if strings.ContainsRune(value, 0) {
				return nil, fmt.Errorf("line %d: a value cannot hold a NUL byte", number)
			}
			env[name] = value
		}
	}
	return env, nil
}

// envProblem retells an error of envparse, some of which quote a character.
func envProblem(err error) string {
	const hint = "; pipe the value through toJSON to quote it"
	if e := (*envparse.ParseError)(nil); errors.As(err, &e) {
		err = e.Err
	}
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return "the line is longer than 64 KiB"
	case errors.Is(err, envparse.ErrMissingSeparator):
		return "expected KEY=VALUE; if a value has several lines, pipe it through toJSON"
	case errors.Is(err, envparse.ErrEmptyKey), strings.HasPrefix(err.Error(), "key "):
		return "a name must start with a letter or _ and hold only letters, digits, _, . and /"
	case errors.Is(err, envparse.ErrUnmatchedDouble), errors.Is(err, envparse.ErrUnmatchedSingle):
		return "the value has an unmatched quote" + hint
	}
	return "the value has a control character or an invalid escape" + hint
}
