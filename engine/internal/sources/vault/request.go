package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"
)

// request is what a template asks of Vault.
type request struct {
	verb Verb
	path string // as typed, with any "?version=N"
	args string // of a write, as a JSON object
}

// mount is the secrets engine that serves a path.
type mount struct {
	Path    string `json:"path"`
	Type    string `json:"type"`
	Options struct {
		Version string `json:"version"`
	} `json:"options"`
}

// split parts a request's path from its parameters.
func (r request) split() (string, url.Values, error) {
	path, rawParams, _ := strings.Cut(r.path, "?")
	params, err := url.ParseQuery(rawParams)
	if err != nil || path == "" || slices.Contains(strings.Split(path, "/"), "..") {
		return "", nil, errors.New("is not a path in Vault, such as secret/app or secret/app?version=2")
	}
	return path, params, nil
}

// mountOf asks which engine serves a path. Vault tells only a token that has some
// right there, so on a refusal the path is taken as typed, to meet its own answer.
func (c *client) mountOf(ctx context.Context, as caller, path, alias string) (mount, error) {
	r := call{verb: Read, path: "sys/internal/ui/mounts/" + path, what: "find the mount of " + cmp.Or(alias, path)}
	if alias != "" {
		r.hide = piecesOf(path)
	}
	answer, err := c.do(ctx, as, r)
	if err != nil && !isRefusal(err) {
		return mount{}, err
	}
	return part[mount](answer.Data), nil
}

// call returns the call that makes a request of a mount. Version 2 of KV keeps values
// under data/ and their names under metadata/, which a template may leave out.
func (r request) call(m mount, path string, params url.Values) call {
	c := call{verb: r.verb, path: path, params: params, what: string(r.verb) + " " + r.path, slow: m.Type != "kv" && r.verb != List}
	if r.verb == Write {
		c.body, c.hide = []byte(r.args), valuesIn(json.RawMessage(r.args))
	}
	// A path may start with a namespace, which the mount's own leaves out.
	namespace, rest, found := strings.Cut("/"+path+"/", "/"+m.Path)
	if m.Type != "kv" || m.Options.Version != "2" || !found {
		return c
	}
	section, _, _ := strings.Cut(rest, "/")
	spelledOut := section == "metadata" || (r.verb != List && (section == "data" || section == "subkeys"))
	if !spelledOut {
		if section = "data"; r.verb == List {
			section = "metadata"
		}
		c.path = strings.Trim(namespace+"/"+m.Path+section+"/"+rest, "/")
		c.what += " (at " + c.path + ")"
	}
	if r.verb == Write && section == "data" {
		c.body = []byte(`{"data":` + r.args + `}`)
	}
	return c
}
