package registryauth

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// Docker looks for its default registry under hubKey only, whatever an image calls it.
const hubKey = "https://index.docker.io/v1/"

var hubNames = []string{"docker.io", "index.docker.io", "registry-1.docker.io"}

// token returns the token in a source's answer, or nothing if it holds none.
func (n *node) token(in loop.Input[resource.Value]) ([]byte, error) {
	if in.Value == nil {
		return nil, nil
	}
	if secret := in.Value.Answer.Secret; secret != nil {
		return field(secret.Data, n.spec.VaultField)
	}
	text, err := jobspec.DecodeText(in.Value.Answer.Text)
	if err != nil {
		return nil, errors.New("is not text")
	}
	return bytes.TrimSpace(text), nil
}

// field returns one value of a secret. Version 2 of KV has them one level down.
func field(data json.RawMessage, name string) ([]byte, error) {
	var fields map[string]json.RawMessage
	if len(data) > 0 && json.Unmarshal(data, &fields) != nil {
		return nil, errors.New("is not in an object")
	}
	var inner map[string]json.RawMessage
	if fields["metadata"] != nil && json.Unmarshal(fields["data"], &inner) == nil {
		fields = inner
	}
	var token string
	if raw := fields[name]; raw != nil && json.Unmarshal(raw, &token) != nil && json.Unmarshal(raw, (*json.Number)(&token)) != nil {
		return nil, errors.New("is not a string or a number")
	}
	return bytes.TrimSpace([]byte(token)), nil
}

// dockerConfig returns a config.json. The same arguments give the same bytes.
func dockerConfig(registries []string, username string, token []byte) []byte {
	type entry struct {
		Auth []byte `json:"auth"` // in base64
	}
	login, auths := entry{append([]byte(username+":"), token...)}, map[string]entry{}
	for _, registry := range registries {
		if auths[registry] = login; slices.Contains(hubNames, registry) {
			auths[hubKey] = login
		}
	}
	config, _ := json.MarshalIndent(struct { // strings and bytes always encode
		Auths map[string]entry `json:"auths"`
	}{auths}, "", "  ")
	return append(config, '\n')
}
