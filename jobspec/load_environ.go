package jobspec

import (
	"slices"
	"strings"
)

// VariablesIn returns the part of an environment that sets the variables of job files.
func VariablesIn(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(pair string) bool { return !strings.HasPrefix(pair, variablePrefix) })
}

// Readable returns all of an environment that job files can read.
func Readable(environ []string) []string {
	readable := VariablesIn(environ)
	for name, value := range (&origin{opts: Options{Environ: environ}}).inherited() {
		readable = append(readable, name+"="+value)
	}
	return readable
}
