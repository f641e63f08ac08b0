package vault

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// shortestInWord is the shortest value that is hidden inside a longer word too. Any
// message holds shorter ones by chance.
const shortestInWord = 4

// valuesIn returns the strings and numbers in JSON.
func valuesIn(raw json.RawMessage) (found []string) {
	if s := part[string](raw); s != "" {
		return []string{s}
	}
	if n := part[json.Number](raw); n != "" {
		return []string{n.String()}
	}
	for _, item := range part[[]json.RawMessage](raw) {
		found = append(found, valuesIn(item)...)
	}
	for _, item := range part[map[string]json.RawMessage](raw) {
		found = append(found, valuesIn(item)...)
	}
	return found
}

// piecesOf returns a path and its parts, any of which may be the secret in it.
func piecesOf(path string) []string {
	return append(strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune("/?&=", r) }), path)
}

// spellings returns the ways in which a server may repeat a value, or an item or line of it.
func spellings(value string) (all []string) {
	parts := append(strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == '\n' }), value)
	if decoded, err := base64.StdEncoding.DecodeString(value); err == nil && len(decoded) >= shortestInWord {
		parts = append(parts, string(decoded))
	}
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	for _, s := range parts {
		all = append(all, s, strings.TrimSpace(s), inner(strconv.Quote(s)), inner(strconv.QuoteToASCII(s)), inner(string(encode(s))),
			url.QueryEscape(s), url.PathEscape(s), strings.ToLower(s), strings.ToUpper(s))
	}
	return all
}

var quotation = regexp.MustCompile(`"((?:[^"\\]|\\.)+)"|'([^']+)'`)

// conceal takes the values out of a message, and any piece of one that stands in quotes.
func conceal(message string, values []string) string {
	hidden := make([]bool, len(message))
	mark := func(from, to int) {
		for i := from; i < to; i++ {
			hidden[i] = true
		}
	}
	inWord := func(i int) bool {
		return i >= 0 && i < len(message) && (message[i]|0x20-'a' < 26 || message[i]-'0' < 10)
	}
	quotes := quotation.FindAllStringIndex(message, -1)
	for _, value := range values {
		for _, s := range spellings(value) {
			for from := 0; s != ""; from++ {
				i := strings.Index(message[from:], s)
				if i < 0 {
					break
				}
				if from += i; len(s) >= shortestInWord || (!inWord(from-1) && !inWord(from+len(s))) {
					mark(from, from+len(s))
				}
			}
			for _, q := range quotes {
				if strings.Contains(s, message[q[0]+1:q[1]-1]) {
					mark(q[0]+1, q[1]-1)
				}
			}
		}
	}
	var out strings.Builder
	for i := range len(message) {
		if !hidden[i] {
			out.WriteByte(message[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString("[hidden]")
		}
	}
	return out.String()
}
