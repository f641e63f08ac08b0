package main

import (
	"io"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestLinesAreJoinedAcrossWritesAndAnEndlessOneIsBroken(t *testing.T) {
	var lines []string
	w := &lineWriter{emit: func(line []byte) error {
		lines = append(lines, string(line))
		return nil
	}}
	long := strings.Repeat("x", maxLine)
	for _, text := range []string{"a", "b\n\nc\n", long, "tail"} {
		_, err := io.WriteString(w, text)
		must.NoError(t, err)
	}
	must.NoError(t, w.flush())
	must.Eq(t, []string{"ab", "", "c", long, "tail"}, lines)
}
