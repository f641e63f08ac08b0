package jobspec

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// stdinName is the file name in the ranges of what is read from "-".
const stdinName = "<stdin>"

var ruleSubfolderSkipped = NewRule("subfolder-skipped", "Subfolder skipped")

// Expand replaces each folder with the job files directly in it, by name: those
// that end in .hcl, .nomad or .job, and the .json files that hold a job, unless hidden. A file that is named
// twice is listed once, and "-" stays as it is. The error names each path that
// is missing and each folder without a job file; the list holds the rest.
func Expand(paths []string) ([]string, error) {
	var files []string
	var errs []error
	for _, in := range expand(paths) {
		if in.err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", in.path, in.err))
		} else {
			files = append(files, in.path)
		}
	}
	return files, errors.Join(errs...)
}

// candidate is a file to load, or the reason why a path gives none.
type candidate struct {
	path     string
	inFolder bool
	err      error
}

func expand(paths []string) []candidate {
	var all []candidate
	seen := map[string]bool{}
	for _, path := range paths {
		for _, in := range expandOne(path) {
			if key := absolute(in.path); !seen[key] {
				seen[key] = true
				all = append(all, in)
			}
		}
	}
	return all
}

// absolute returns what tells a path from others.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil && path != "-" {
		return abs
	}
	return path
}

func expandOne(path string) []candidate {
	if path == "-" {
		return []candidate{{path: path}}
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []candidate{{path: path, err: cause(err)}}
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return []candidate{{path: path, err: cause(err)}}
	}
	var found []candidate
	for _, e := range entries {
		name := filepath.Join(path, e.Name())
		if !hasJobFileName(e.Name()) || hasJSONName(name) && !holdsJSONJob(name) {
			continue
		}
		if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() {
			found = append(found, candidate{path: name, inFolder: true, err: cause(err)})
		}
	}
	if found == nil {
		return []candidate{{path: path, err: errors.New("the folder holds no .hcl, .nomad or .job file, and no job in a .json file")}}
	}
	return found
}

// FilesIn returns the files of a folder that [Load] would read.
func FilesIn(folder string) []string {
	var paths []string
	for _, in := range expandOne(folder) {
		if in.inFolder {
			paths = append(paths, in.path)
		}
	}
	return paths
}

// SkippedFolders returns a note for each folder below the given ones that holds job
// files which [Load] does not read. Hidden folders are not searched.
func SkippedFolders(paths []string) Diagnostics {
	known := map[string]bool{}
	for _, in := range expand(paths) {
		known[absolute(in.path)] = true
	}
	skipped := map[string][]string{}
	for _, root := range paths {
		// The separator makes the walk follow a root that is a link, and pass over one that is a file.
		root += string(filepath.Separator)
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error { // it only adds notes
			switch {
			case err != nil || path == root:
			case entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
				return filepath.SkipDir
			case hasJobFileName(entry.Name()) && !known[absolute(path)]:
				known[absolute(path)] = true
				if src, err := readRegular(path); err == nil && !isForeign(path, src) {
					skipped[filepath.Dir(path)] = append(skipped[filepath.Dir(path)], path)
				}
			}
			return nil
		})
	}
	var notes Diagnostics
	for folder, files := range skipped {
		what := "a job file that was"
		if len(files) > 1 {
			what = fmt.Sprint(len(files), " job files that were")
		}
		notes = append(notes, ruleSubfolderSkipped.Notef(hcl.Range{Filename: files[0]},
			"%s holds %s not checked. A folder stands only for the files directly in it, so name this one too.", folder, what))
	}
	notes.Sort()
	return notes
}

func hasJobFileName(name string) bool {
	ext := strings.ToLower(filepath.Ext(name))
	return !strings.HasPrefix(name, ".") && (ext == ".hcl" || ext == ".nomad" || ext == ".job" || ext == ".json")
}

func hasJSONName(name string) bool { return strings.EqualFold(filepath.Ext(name), ".json") }

// holdsJSONJob goes by the name alone if the file cannot be read.
func holdsJSONJob(path string) bool {
	src, _ := readRegular(path)
	return isJSONJob(path, src)
}

var jobHeader = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)(^|\*/)[ \t]*job[ \t]*("|\{|[ \t]\w)`) })

// isForeign reports whether an .hcl or .json file is some other program's: it has no job
// block, or if it does not parse, no line that would open one.
func isForeign(name string, saved []byte) bool {
	if hasJSONName(name) {
		return !isJSONJob(name, saved)
	}
	name = strings.ToLower(filepath.Base(name))
	if filepath.Ext(name) != ".hcl" || name == "job.hcl" || strings.HasSuffix(name, ".nomad.hcl") {
		return false
	}
	src, ok := cleanText(saved, name, new(report))
	if !ok {
		// Loading says what is wrong with the encoding of one that may be a job.
		return !jobHeader().MatchString(strings.ReplaceAll(string(saved), "\x00", ""))
	}
	if isJSON(src) {
		return !isJSONJob(name, saved)
	}
	if !jobHeader().Match(src) {
		return true
	}
	body := parse(src, name, new(report))
	return body != nil && !slices.ContainsFunc(body.Blocks, isJob)
}

func isJob(b *hclsyntax.Block) bool { return b.Type == "job" }

// IsForeign reports whether a path is an .hcl or .json file that holds no job. One that cannot be read may.
func IsForeign(path string) bool {
	src, err := readRegular(path)
	return err == nil && isForeign(path, src)
}
