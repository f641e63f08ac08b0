// Typecheck checks that a module's packages would compile for other platforms:
//
//	go run ./e2e/typecheck darwin/arm64 windows/amd64
//
// With an empty build cache, `go build` takes minutes for each, as it compiles every
// dependency. This reads only their declarations, and takes seconds.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	for _, platform := range os.Args[1:] {
		if err := check(".", platform); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", platform, err)
			os.Exit(1)
		}
	}
}

// listed is a package as `go list` describes it.
type listed struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	DepOnly         bool

	checked map[string]*types.Package // those before it, by path
}

// Import implements [types.Importer].
func (p listed) Import(path string) (*types.Package, error) {
	if found := p.checked[cmp.Or(p.ImportMap[path], path)]; found != nil {
		return found, nil
	}
	return nil, errors.New("go list has not named it")
}

func check(dir, platform string) error {
	goos, goarch, _ := strings.Cut(platform, "/")
	list := exec.Command("go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,DepOnly", "./...")
	list.Dir, list.Stderr, list.Env = dir, os.Stderr, append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch)
	output, err := list.Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	positions, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
	for packages := json.NewDecoder(bytes.NewReader(output)); packages.More(); { // each comes after its imports
		p := listed{checked: checked}
		if err := packages.Decode(&p); err != nil {
			return err
		}
		if checked[p.ImportPath] != nil {
			continue
		}
		files := make([]*ast.File, len(p.GoFiles))
		for i, name := range p.GoFiles {
			if files[i], err = parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution); err != nil {
				return err
			}
		}
		config := types.Config{Importer: p, IgnoreFuncBodies: p.DepOnly, Sizes: types.SizesFor("gc", goarch)}
		if checked[p.ImportPath], err = config.Check(p.ImportPath, positions, files, nil); err != nil {
			return err
		}
	}
	return nil
}
