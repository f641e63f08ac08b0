package main

import (
	"bufio"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func printed(t *testing.T, p logPrinter, chunks ...api.LogChunk) string {
	var b strings.Builder
	p.stdout = logOutput{Writer: bufio.NewWriter(&b)}
	p.stderr = p.stdout
	for _, c := range chunks {
		must.NoError(t, p.print(c))
	}
	must.NoError(t, p.close())
	return b.String()
}

func TestLinesOfEachStreamAreJoinedAndAnEndlessOneIsBroken(t *testing.T) {
	long := strings.Repeat("x", maxLine)
	of := func(task, text string) api.LogChunk { return api.LogChunk{Task: task, Text: []byte(text)} }
	must.Eq(t, "b | other\na | ab\na | \na | c\na | "+long+"\na | tail\n",
		printed(t, logPrinter{}, of("a", "a"), of("b", "other\n"), of("a", "b\n\nc\n"), of("a", long), of("a", "tail")))
	must.Eq(t, "\x00raw", printed(t, logPrinter{}, of("", "\x00raw")))
}

func TestLineHasTheTimeOfItsStart(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	chunks := []api.LogChunk{{Time: at, Text: []byte("a")}, {Time: at.Add(time.Hour), Text: []byte("b\n")}}
	must.Eq(t, "2030-01-02T03:04:05.000000000Z ab\n", printed(t, logPrinter{timestamps: true}, chunks...))
	must.Eq(t, `{"time":"2030-01-02T03:04:05.000000000Z","stream":"stdout","text":"ab"}`+"\n", printed(t, logPrinter{timestamps: true, json: true}, chunks...))
}

func TestSinceTakesDurationsAndTimes(t *testing.T) {
	now := time.Date(2030, 1, 2, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, ago := range map[string]time.Duration{
		"10m": 10 * time.Minute, "2d": 48 * time.Hour, "2030-01-02": 12 * time.Hour, "2030-01-02 11:30": 30 * time.Minute,
		"2030-01-02T10:00:00.5Z": time.Hour - time.Second/2, "1893581940": time.Minute, "1893581999.75": time.Second / 4,
		"2030-01-02T09": 3 * time.Hour, "2030-01-02T10:30Z": 30 * time.Minute, "2030-01-02+02:00": 13 * time.Hour,
	} {
		got, err := parseSince(text, now)
		must.NoError(t, err)
		must.Eq(t, ago, now.Sub(got), must.Sprint(text))
	}
}

func FuzzSince(f *testing.F) {
	for _, seed := range []string{"", "-5m", "yesterday", "1e9", "2030-01-02 11:30"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if at, err := parseSince(text, time.Unix(0, 0)); err == nil && strings.HasPrefix(text, "-") {
			must.Eq(t, 0, at.Unix(), must.Sprint("a negative duration would hide every line"))
		}
	})
}
