package jobspec

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

var ruleSubfolderSkipped = NewRule("subfolder-skipped", "Subfolder skipped")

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
	return !strings.HasPrefix(name, ".") && (ext == ".hcl" || ext == ".nomad" || ext == ".job")
}

var jobHeader = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)(^|\*/)[ \t]*job[ \t]*("|\{|[ \t]\w)`) })

// isForeign reports whether an .hcl file is some other program's: it has no job
// block, or if it does not parse, no line that would open one.
func isForeign(name string, saved []byte) bool {
	name = strings.ToLower(filepath.Base(name))
	if filepath.Ext(name) != ".hcl" || name == "job.hcl" || strings.HasSuffix(name, ".nomad.hcl") {
		return false
	}
	src, ok := cleanText(saved, name, new(report))
	if !ok {
		// Loading says what is wrong with the encoding of one that may be a job.
		return !jobHeader().MatchString(strings.ReplaceAll(string(saved), "\x00", ""))
	}
	if !jobHeader().Match(src) {
		return true
	}
	body := parse(src, name, new(report))
	return body != nil && !slices.ContainsFunc(body.Blocks, isJob)
}

func isJob(b *hclsyntax.Block) bool { return b.Type == "job" }

// IsForeign reports whether a path is an .hcl file that holds no job. One that cannot be read may.
func IsForeign(path string) bool {
	src, err := readRegular(path)
	return err == nil && isForeign(path, src)
}
