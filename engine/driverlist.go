package engine

import (
	"context"
	"slices"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

// FoundDriver is a driver that jobs can name.
type FoundDriver struct {
	Name    string
	Builtin bool

	// Info is what it says of itself, unless Err says why it cannot be used.
	Info driver.Info
	Err  error
}

// List returns the drivers by name. It runs each plugin, briefly, to ask about it.
func (d Drivers) List(ctx context.Context) ([]FoundDriver, error) {
	h := host.New(d.host())
	defer h.Close()
	names, err := h.Names()
	found := make([]FoundDriver, len(names))
	for i, name := range names {
		f := FoundDriver{Name: name, Builtin: slices.ContainsFunc(d.Builtins, func(b host.Builtin) bool { return b.Info.Name == name })}
		f.Info, f.Err = h.Info(ctx, name)
		found[i] = f
	}
	return found, err
}
