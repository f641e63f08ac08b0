package task

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// shortestHidden spares values so short that hiding them would garble a message.
const shortestHidden = 4

// redact hides what a start request has from inputs, which a driver may quote as part
// of the command that it could not run: their variables, and each option that was
// computed from one. Config is the request's, and plain the same without the inputs.
func redact(err error, inputs []input, config, plain []byte) error {
	standIns := map[string]string{}
	public := stringsOf(plain)
	for _, option := range stringsOf(config) {
		if !slices.Contains(public, option) {
			standIns[option] = "(hidden)"
		}
	}
	for _, in := range inputs {
		for name, value := range in.current.Value.Env {
			if len(value) >= shortestHidden || standIns[value] != "" {
				standIns[value] = "${" + name + "}"
			}
		}
	}
	return errors.New(hide(err.Error(), standIns))
}

// hide replaces each value in text, as it is or as Go or JSON would quote it.
func hide(text string, standIns map[string]string) string {
	// Longest first, or hiding a part would leave the rest of the whole in view.
	values := slices.SortedFunc(maps.Keys(standIns), func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	var pairs []string
	for _, value := range values {
		asJSON, _ := json.Marshal(value) // a string always encodes
		once := strconv.Quote(value)
		for _, quoted := range []string{strconv.Quote(once[1 : len(once)-1]), string(asJSON), once, `"` + value + `"`} {
			if value != "" {
				pairs = append(pairs, quoted[1:len(quoted)-1], standIns[value])
			}
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// stringsOf lists the strings in a JSON text.
func stringsOf(text []byte) []string {
	var all []string
	decoder := json.NewDecoder(bytes.NewReader(text))
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if s, ok := token.(string); ok {
			all = append(all, s)
		}
	}
	return all
}
