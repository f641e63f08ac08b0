package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestStalledReaderHoldsUpNoWriteAndLosesNothingThatFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		s, block := newStream(w, nil), strings.Repeat("x", 1<<20)
		for range 12 {
			_, _ = io.WriteString(s, block)
		}
		must.Eq(t, 3, s.takeDropped())
		go func() {
			s.flush()
			_ = w.Close()
		}()
		<-time.After(time.Hour)
		got, _ := io.ReadAll(r)
		must.Eq(t, 9<<20, len(got))
	})
}

func TestRunThatIsLeavingGivesUpOnAStalledOrSlowReader(t *testing.T) {
	for pause, want := range map[time.Duration]time.Duration{time.Hour: stallLimit, time.Second: slowLimit + time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			defer r.Close()
			go func() {
				for {
					select {
					case <-time.After(pause):
						_, _ = r.Read(make([]byte, batchSize))
					case <-t.Context().Done():
						return
					}
				}
			}()
			leaving := make(chan struct{})
			close(leaving)
			s, began := newStream(w, leaving), time.Now()
			_, _ = s.Write(make([]byte, maxUnwritten))
			s.flush()
			must.Eq(t, want, time.Since(began))
		})
	}
}

func TestOutputIsNotFormattedForAReaderThatWasGivenUpOn(t *testing.T) {
	c := newConsole(hclog.Info, true, nil)
	c.stderr.abandoned = true
	c.line(api.Output{Task: "t", Text: []byte("x")})
	must.Zero(t, c.stderr.takeDropped())
}
