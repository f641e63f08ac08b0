package resource

import (
	"bytes"
	"io/fs"
	"maps"
	"path"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/account"
)

// Install is a second destination of a block's files, on the host.
type Install struct {
	jobspec.Install

	// Folder says that Path holds the files under their own names. Otherwise it is the one file.
	Folder bool
}

// InstallsOf declares the install blocks of a block that writes a folder, or else one file.
func InstallsOf(blocks []jobspec.Install, folder bool) (all []Install) {
	for _, b := range blocks {
		all = append(all, Install{b, folder})
	}
	return all
}

// Target returns where one of the block's files goes.
func (in Install) Target(file string) string {
	if in.Folder {
		return path.Join(in.Path, path.Base(file))
	}
	return in.Path
}

// installed is what a file of the host last was. One that is deleted or overwritten comes back
// with that owner and mode: the service can read it as before, and nobody else can.
type installed struct {
	Mode   fs.FileMode   `json:"mode"`
	Owner  taskdir.Owner `json:"owner"`
	Digest string        `json:"digest"`
}

func (o *Output[M]) digest(f taskdir.File) string { return o.Env.Store.Digest("install", f.Data) }

// installPaths lists the copies of the current files.
func (o *Output[M]) installPaths() (paths []string) {
	for _, in := range o.Task.Installs[o.Address] {
		for _, f := range o.record.Files.List {
			paths = append(paths, in.Target(f.Path))
		}
	}
	return paths
}

// install brings the copies on the host up to date. None is ever removed, as a service that
// others run goes on reading it.
func (o *Output[M]) install() error {
	installs := o.Task.Installs[o.Address]
	if len(installs) == 0 && len(o.record.Installed) == 0 {
		return nil
	}
	copies, next, differs := make([]taskdir.Files, len(installs)), o.record, false
	next.Installed = map[string]installed{}
	for i, in := range installs {
		if in.Folder {
			copies[i].Folder = in.Path
		}
		for _, source := range o.record.Files.List {
			f, found, err := o.copyOf(source, in)
			if err != nil {
				return err
			}
			copies[i].List = append(copies[i].List, f)
			next.Installed[f.Path] = installed{f.Mode, f.Owner, o.digest(f)}
			differs = differs || found == nil || !bytes.Equal(found.Data, f.Data)
		}
	}
	before := o.record.Installed
	if err := o.backUp(copies); err != nil {
		return err
	}
	// Whoever reads those paths may have loaded other bytes, and so is owed an action.
	renumbered := differs && !o.fresh
	if renumbered {
		next.Version = next.Version.Next(o.Env.Now())
		next.Chain = event.ChainOf(event.InputChanged.Because(o.Task.Shorten(o.Address) + " installed"))
	}
	if renumbered || !maps.Equal(before, next.Installed) {
		stored := next
		stored.Outdated, stored.Unknown = false, false
		if err := o.Env.Store.Put(OutputPrefix+string(o.Address), stored); err != nil {
			return err
		}
	}
	repairing := !o.fresh
	o.record, o.fresh = next, o.fresh || renumbered
	for i, files := range copies {
		wrote, err := o.Env.Installer.Install(files)
		if err != nil {
			return err
		}
		e := event.Event{Address: o.Address, Label: o.label(), Detail: installs[i].Path}
		if _, known := before[files.List[0].Path]; wrote && !known {
			e.Type, e.Reason, e.Form = event.Installed, event.New, "installed {label} at {detail}"
			o.Env.Emit(e)
		} else if wrote && repairing {
			e.Type, e.Form = event.Repaired, "put back {label} at {detail}: it was missing or altered"
			o.Env.Emit(e)
		}
	}
	return nil
}

// copyOf returns the copy that an install calls for, and the file that is in its place.
func (o *Output[M]) copyOf(source taskdir.File, in Install) (f taskdir.File, found *taskdir.File, err error) {
	f = o.Task.Dir.Exported(source)
	f.Path = in.Target(source.Path)
	if found, err = o.Env.Installer.Look(f.Path); err != nil {
		return f, nil, err
	}
	last, known := o.record.Installed[f.Path]
	switch {
	case found != nil && (!known || o.digest(*found) == last.Digest):
		// It was there before us, or it is ours and may have had a chown or chmod.
		f.Mode, f.Owner, known = found.Mode, found.Owner, true
	case known:
		f.Mode, f.Owner = last.Mode, last.Owner
	}
	if in.PermsStated {
		f.Mode = in.Perms
	}
	if in.User != "" {
		user, err := account.Lookup(in.User)
		if err != nil {
			return f, nil, err
		}
		if f.Owner.UID = user.UID; !known {
			f.Owner.GID = user.GID
		}
	}
	if in.Group != "" {
		f.Owner.GID, err = account.LookupGroup(in.Group)
	}
	return f, found, err
}

// backUp keeps what is at the paths that this block has yet to install to.
func (o *Output[M]) backUp(copies []taskdir.Files) error {
	for _, files := range copies {
		for _, f := range files.List {
			if _, ours := o.record.Installed[f.Path]; ours {
				continue
			}
			backup, err := o.Env.Installer.BackUp(f.Path)
			if err != nil {
				return err
			}
			if backup != "" {
				o.Env.Emit(event.Event{
					Address: o.Address, Type: event.Installed, Reason: event.BackedUp,
					Form: "kept the file that {label} replaces as {detail}", Label: o.label(), Detail: backup,
				})
			}
		}
	}
	return nil
}
