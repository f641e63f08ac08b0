package main

import (
	"errors"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestABadSignalNameIsWrongUsage(t *testing.T) {
	send := func(signal string) error {
		return newApp().Run(t.Context(), []string{"reconcile", "signal", "--data-dir", t.TempDir(), "proxy", signal})
	}
	err := send("HUPP")
	must.True(t, errors.As(err, &usageError{}))
	must.ErrorContains(t, err, `did you mean "SIGHUP"?`)
	must.ErrorIs(t, send("hup"), api.ErrNoEngine)
}
