package admin

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

func TestBackupRestoresVariablesAndReplacesNoneWithoutForce(t *testing.T) {
	ctx, keyFile := t.Context(), filepath.Join(t.TempDir(), "key")
	_, err := store.CreateKey(keyFile)
	must.NoError(t, err)
	holding := func(value string) Admin {
		a := Admin{state.Location{DataDir: t.TempDir(), KeyFile: keyFile}}
		_, _, err := a.Backup(ctx)
		must.ErrorContains(t, err, "no signer, issuer key or variable to back up")
		_, err = a.Variables("").Put(ctx, "db", map[string]string{"password": value})
		must.NoError(t, err)
		return a
	}
	file, keys, err := holding("saved").Backup(ctx)
	must.NoError(t, err)
	must.Len(t, 1, keys)

	other := holding("other")
	for _, force := range []bool{false, true} {
		_, _, err := other.Restore(ctx, file, force)
		must.Eq(t, !force, errors.Is(err, shared.ErrDiffers))
		v, err := other.Variables("").Get(ctx, "db")
		must.NoError(t, err)
		must.Eq(t, map[bool]string{false: "other", true: "saved"}[force], v.Items["password"])
	}
	_, err = other.Variables("prod").Get(ctx, "db")
	must.EqError(t, err, "no such variable: db")
}
