package api

import "time"

// Variable is a set of items under one path, which templates read with nomadVar.
type Variable struct {
	Path     string            `json:"path"`
	Items    map[string]string `json:"items,omitempty"` // not in a list
	Created  time.Time         `json:"created,omitzero"`
	Modified time.Time         `json:"modified,omitzero"`

	Namespace string `json:"namespace,omitempty"` // empty for the default one
}
