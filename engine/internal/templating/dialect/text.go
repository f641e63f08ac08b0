package dialect

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"
	"time"

	"github.com/hashicorp/go-sockaddr"
	addrtemplate "github.com/hashicorp/go-sockaddr/template"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// textFunctions make and take apart strings.
func textFunctions() map[string]*function {
	encode := func(e *base64.Encoding) *function {
		return plain(func(s string) string { return e.EncodeToString([]byte(s)) })
	}
	decode := func(e *base64.Encoding) *function {
		return plain(func(s string) (string, error) {
			b, err := e.DecodeString(s)
			return string(b), err
		})
	}
	return map[string]*function{
		"env":             plain((*run).env),
		"envOrDefault":    plain((*run).envOrDefault),
		"mustEnv":         {fn: reflect.ValueOf((*run).mustEnv), cited: true},
		"timestamp":       {fn: reflect.ValueOf((*run).timestamp), impure: true},
		"sockaddr":        {fn: reflect.ValueOf((*run).sockaddr), cited: true},
		"executeTemplate": {fn: reflect.ValueOf((*run).executeTemplate), mutates: true, shallow: true},

		"base64Encode":    encode(base64.StdEncoding),
		"base64Decode":    decode(base64.StdEncoding),
		"base64URLEncode": encode(base64.URLEncoding),
		"base64URLDecode": decode(base64.URLEncoding),
		"md5sum":          plain(func(s string) string { return fmt.Sprintf("%x", md5.Sum([]byte(s))) }),
		"sha256Hex":       plain(func(s string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s))) }),
		"hmacSHA256Hex": plain(func(message, key string) string {
			mac := hmac.New(sha256.New, []byte(key))
			mac.Write([]byte(message))
			return fmt.Sprintf("%x", mac.Sum(nil))
		}),

		"toLower":    plain(strings.ToLower),
		"toUpper":    plain(strings.ToUpper),
		"toTitle":    plain(func(s string) string { return cases.Title(language.Und, cases.NoLower).String(s) }),
		"trimSpace":  plain(strings.TrimSpace),
		"trim":       plain(func(cutset, s string) string { return strings.Trim(s, cutset) }),
		"trimPrefix": plain(func(prefix, s string) string { return strings.TrimPrefix(s, prefix) }),
		"trimSuffix": plain(func(suffix, s string) string { return strings.TrimSuffix(s, suffix) }),
		"indent":     guarded(indent, guardIndent),
		"join":       guarded(join, guardJoin),
		"split":      guarded(split, guardSplit),
		"splitToMap": guarded(splitToMap, guardSplit),
		"replaceAll": guarded(func(old, with, s string) string { return strings.ReplaceAll(s, old, with) }, guardReplace),

		"regexMatch": plain(regexp.MatchString),
		"regexReplaceAll": plain(func(pattern, with, s string) (string, error) {
			if err := checkMatches(pattern, s, with); err != nil {
				return "", err
			}
			return regexp.MustCompile(pattern).ReplaceAllString(s, with), nil
		}),

		"parseBool":  parser(strconv.ParseBool),
		"parseFloat": parser(func(s string) (float64, error) { return strconv.ParseFloat(s, 64) }),
		"parseInt":   parser(func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) }),
		"parseUint":  parser(func(s string) (uint64, error) { return strconv.ParseUint(s, 10, 64) }),
	}
}

// parser makes the empty string parse as zero.
func parser[T any](read func(string) (T, error)) *function {
	return plain(func(s string) (v T, err error) {
		if s == "" {
			return v, nil
		}
		return read(s)
	})
}

func (r *run) now() time.Time {
	if r.in.Now.IsZero() {
		return time.Now().UTC()
	}
	return r.in.Now.UTC()
}

func (r *run) timestamp(layout ...string) (string, error) {
	switch {
	case len(layout) == 0:
		return r.now().Format(time.RFC3339), nil
	case len(layout) > 1:
		return "", refusal("takes at most one layout")
	case layout[0] == "unix":
		return strconv.FormatInt(r.now().Unix(), 10), nil
	}
	return r.now().Format(layout[0]), nil
}

// sockaddr evaluates a go-sockaddr pipeline. The library would run it through
// text/template, beyond our limits, so only its functions are used.
func (r *run) sockaddr(words ...string) (string, error) {
	text := "{{ " + strings.Join(words, " ") + " }}"
	if len(text) > maxNesting || r.inner != nil {
		return "", refusal("the expression is too long, or calls sockaddr")
	}
	trees, err := parseTrees(text, "", "")
	if err != nil || len(trees) != 1 || len(trees[rootName].Root.Nodes) != 1 || trees[rootName].Root.Nodes[0].Type() != parse.NodeAction {
		return "", refusal("the expression is not one pipeline")
	}
	interfaces, err := sockaddr.GetAllInterfaces()
	if err != nil {
		return "", refusef("cannot list the network interfaces: %v", err)
	}
	inner := newRun(&Template{text: text}, Input{})
	inner.deadline, inner.inner = r.deadline, map[string]*function{}
	for _, group := range []template.FuncMap{addrtemplate.SourceFuncs, addrtemplate.SortFuncs, addrtemplate.FilterFuncs, addrtemplate.HelperFuncs} {
		for name, fn := range group {
			inner.inner[name] = plain(fn)
		}
	}
	out, _, err := inner.capture(trees[rootName], interfaces)
	if e := (Error{}); errors.As(err, &e) {
		return "", refusef("the expression fails at its character %d", max(1, e.Column-len("{{ ")))
	}
	if len(inner.waiting) > 0 {
		return "", refusal("the expression cannot read a source")
	}
	return string(out), nil
}

// indent puts spaces before each line that is not empty.
func indent(spaces int, s string) (string, error) {
	if spaces < 0 {
		return "", refusal("the number of spaces is negative")
	}
	var b strings.Builder
	prefix := strings.Repeat(" ", spaces)
	for line := range strings.Lines(s) {
		if line != "\n" {
			b.WriteString(prefix)
		}
		b.WriteString(line)
	}
	return b.String(), nil
}

func join(separator string, list any) (string, error) {
	items, err := listItems(list)
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(spell(item))
	}
	return strings.Join(texts, separator), err
}

func split(separator, s string) []string {
	if s = strings.TrimSpace(s); s == "" {
		return []string{}
	}
	return strings.Split(s, separator)
}

func splitToMap(between, within, s string) map[string]string {
	m := map[string]string{}
	for _, entry := range split(between, s) {
		if key, value, ok := strings.Cut(entry, within); ok {
			m[key] = value
		}
	}
	return m
}
