package main

import (
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestFailedMeasurementLeavesNoFigure(t *testing.T) {
	b := &bench{figures: map[key]float64{{startMany, floor}: 1}}
	must.Error(t, b.measure(measurement{run: func(b *bench) error {
		b.figures[key{slowestStatus, us}] = 1
		return errors.New("the engine is gone")
	}}))
	must.Eq(t, map[key]float64{{startMany, floor}: 1}, b.figures)
}

func TestEmptyCorpusIsNotTimed(t *testing.T) {
	b := &bench{options: options{corpus: t.TempDir()}}
	must.ErrorContains(t, b.validate(), "no job file")
}

func TestNotedFigureIsTheMedianOfItsRounds(t *testing.T) {
	b := &bench{figures: map[key]float64{}, noted: map[key][]float64{}}
	for _, figure := range []float64{9, 1, 5, 4, 8} {
		b.note(memoryMany, us, figure)
	}
	must.Eq(t, 5, b.figures[key{memoryMany, us}])
}

// No figure is judged here: only that each is still measured.
func TestEveryRowIsMeasured(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes half a minute")
	}
	binary := filepath.Join(t.TempDir(), "reconcile")
	output, err := exec.Command("go", "build", "-o", binary, "../../cmd/reconcile").CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))

	var table strings.Builder
	tiny := size{few: 2, many: 4, rounds: 1, samples: 1, outputMB: 10, idle: 30 * time.Millisecond, renewals: 4, hour: 3 * time.Second}
	must.NoError(t, run(t.Context(), &table, options{size: tiny, binary: binary, only: regexp.MustCompile(""), corpus: "../../examples/jobs"}))
	for _, row := range rows {
		must.StrContains(t, table.String(), row.work)
	}
}
