package state

import (
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

func TestWrongSettingsOfASharedStoreMakeNoDataDirectory(t *testing.T) {
	keyFile := filepath.Join(t.TempDir(), "key")
	_, err := store.CreateKey(keyFile)
	must.NoError(t, err)
	good := etcd.Config{URL: "etcd://a.invalid:1/shop"}
	for want, l := range map[string]Location{
		"--store needs --key-file": {Store: good, Node: "n"},
		"write it as etcd://":      {Store: etcd.Config{URL: "a.invalid"}, KeyFile: keyFile, Node: "n"},
		"no/name":                  {Store: good, KeyFile: keyFile, Node: "no/name"},
	} {
		l.DataDir = filepath.Join(t.TempDir(), "data")
		_, err := l.OpenDir()
		must.ErrorContains(t, err, want)
		must.DirNotExists(t, l.DataDir)
	}

	alone := Location{DataDir: t.TempDir()}
	dir, err := alone.OpenDir()
	must.NoError(t, err)
	must.NoError(t, dir.Close())
	_, err = Location{DataDir: alone.DataDir, Store: good, KeyFile: keyFile, Node: "n"}.OpenDir()
	must.ErrorContains(t, err, "reconcile store migrate")
}
