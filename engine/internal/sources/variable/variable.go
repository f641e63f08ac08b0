// Package variable is the variables that users put and templates read. It owns
// their limits and their format in the shared store, and is their source.
package variable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const (
	// MaxSize bounds the bytes of a variable's keys and values together.
	MaxSize = 64 << 10

	maxPath = 128
	maxKey  = 256

	format = 1
)

// record is a variable as it is stored.
type record struct {
	Format   int               `json:"format"`
	Items    map[string]string `json:"items"`
	Created  time.Time         `json:"created"`
	Modified time.Time         `json:"modified"`
}

var pathElement = regexp.MustCompile(`^[A-Za-z0-9_~.-]+$`)

// CleanPath returns a path as a template would ask for it, or why it is not one.
func CleanPath(path string) (string, error) {
	if path = strings.Trim(path, "/"); path == "" {
		return "", errors.New("the path is empty")
	}
	if len(path) > maxPath {
		return "", fmt.Errorf("the path is longer than %d bytes", maxPath)
	}
	for element := range strings.SplitSeq(path, "/") {
		if !pathElement.MatchString(element) || element == "." || element == ".." {
			// It is not quoted: an item that took the path's place may be a secret.
			return "", errors.New(`a path is names joined by "/", each of letters, digits and "-_~.", and none "." or ".."`)
		}
	}
	return path, nil
}

// CleanPrefix is CleanPath for the start of a path.
func CleanPrefix(prefix string) (string, error) {
	if strings.Contains(prefix, namespaceMark) {
		return "", errors.New("a path cannot hold " + namespaceMark)
	}
	return strings.TrimLeft(prefix, "/"), nil
}

// namespaceMark starts the name of a variable outside the default namespace. No path holds it.
const namespaceMark = "@"

// Name returns what a path, or a prefix of paths, is stored under in a namespace.
func Name(namespace, path string) string {
	if namespace == "" || namespace == query.DefaultNamespace {
		return path
	}
	return namespaceMark + url.PathEscape(namespace) + "/" + path
}

// named returns a variable with only the namespace and path of a stored entry.
func named(e shared.Entry) query.Var {
	name := strings.TrimPrefix(e.Key, shared.Variables)
	rest, marked := strings.CutPrefix(name, namespaceMark)
	if !marked {
		return query.Var{Path: name}
	}
	namespace, path, _ := strings.Cut(rest, "/")
	namespace, _ = url.PathUnescape(namespace) // Name escaped it
	return query.Var{Path: path, Namespace: namespace}
}

// CheckItems says why items cannot be a variable, without quoting a value.
func CheckItems(items map[string]string) error {
	if len(items) == 0 {
		return errors.New("a variable needs at least one item")
	}
	size := 0
	for _, key := range slices.Sorted(maps.Keys(items)) {
		switch {
		case key == "" || len(key) > maxKey || !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl):
			return fmt.Errorf("an item's key must be 1 to %d bytes of text, with no control character", maxKey)
		case !utf8.ValidString(items[key]):
			return fmt.Errorf("the value of %q is not UTF-8 text; store it in base64, and use base64Decode in the template", key)
		}
		size += len(key) + len(items[key])
	}
	if size > MaxSize {
		return fmt.Errorf("a variable's keys and values may take %d KiB together, and these take more", MaxSize>>10)
	}
	return nil
}

func decode(e shared.Entry) (*query.Var, error) {
	v := named(e)
	path := v.Path
	if e.Revision == 0 {
		return nil, nil
	}
	var r record
	// The decoder's own message may quote a value.
	malformed := json.Unmarshal(e.Value, &r) != nil
	switch {
	case e.Err != nil:
		return nil, fmt.Errorf("variable %s cannot be read: %w", path, e.Err)
	case r.Format > format:
		return nil, fmt.Errorf("variable %s has format %d, and this release reads up to %d: it was %w", path, r.Format, format, store.ErrNewer)
	case malformed || r.Format < 1:
		return nil, fmt.Errorf("variable %s is damaged; put it again", path)
	}
	v.Items, v.Created, v.Modified = r.Items, r.Created, r.Modified
	return &v, nil
}

// Get returns the variable of a [Name], or nil.
func Get(s shared.Store, name string) (*query.Var, error) {
	return decode(s.Get(shared.Variables + name))
}

// List returns the variables whose names start with prefix, without their items.
// One that cannot be read is there too, with no times.
func List(s shared.Store, prefix string) []query.Var {
	var list []query.Var
	for _, e := range s.List(shared.Variables + prefix) {
		listed := named(e)
		if listed.Namespace != "" && prefix == "" {
			continue
		}
		if v, _ := decode(e); v != nil {
			listed.Created, listed.Modified = v.Created, v.Modified
		}
		list = append(list, listed)
	}
	return list
}

// Put makes items the whole of the variable of a [Name], and reports whether
// that is a change. It replaces a damaged variable, but not one in a newer format.
func Put(ctx context.Context, s shared.Store, now time.Time, name string, items map[string]string) (bool, error) {
	if err := CheckItems(items); err != nil {
		return false, err
	}
	return swap(ctx, s, name, func(e shared.Entry) ([]byte, bool, error) {
		next := record{Format: format, Items: items, Created: now.UTC(), Modified: now.UTC()}
		switch old, err := decode(e); {
		case errors.Is(err, store.ErrNewer):
			return nil, false, err
		case old != nil && maps.Equal(old.Items, items):
			return nil, false, nil
		case old != nil:
			next.Created = old.Created
		}
		value, err := json.Marshal(next)
		return value, true, err
	})
}

// Delete removes the variable of a [Name], and reports whether there was one.
func Delete(ctx context.Context, s shared.Store, name string) (bool, error) {
	return swap(ctx, s, name, func(e shared.Entry) ([]byte, bool, error) { return nil, e.Revision != 0, nil })
}

// swap writes what decide makes of the present entry, and asks it again if another
// writer came first.
func swap(ctx context.Context, s shared.Store, name string, decide func(shared.Entry) (value []byte, write bool, err error)) (bool, error) {
	for ctx.Err() == nil {
		// An old view could make a change look like none.
		if err := s.Health(); err != nil {
			return false, err
		}
		e := s.Get(shared.Variables + name)
		value, write, err := decide(e)
		if err != nil || !write {
			return false, err
		}
		if err := s.Swap(ctx, shared.Write{Key: e.Key, Value: value, Revision: e.Revision}); !errors.Is(err, shared.ErrConflict) {
			return err == nil, err
		}
	}
	return false, ctx.Err()
}
