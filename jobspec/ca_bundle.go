package jobspec

import "github.com/hashicorp/hcl/v2"

// CABundle is a ca_bundle block.
type CABundle struct {
	Name        string
	Signers     []string
	Files       []string
	Destination string
	Installs    []Install
	Change      ChangeMode

	Range, FilesRange hcl.Range
}

var caBundleSchema = &blockSchema{
	label:      labelRequired,
	args:       "signers:names files:texts destination",
	public:     "signers files destination",
	blocks:     []nested{installBlocks},
	changeMode: true,
}

func init() {
	registerInput(inputBlock[CABundle]{name: "ca_bundle", schema: caBundleSchema, repeats: true, decode: (*decoder).caBundle})
}

var ruleEmptyCABundle = NewRule("empty-ca-bundle", "Empty ca_bundle")

func (d *decoder) caBundle(n *node) *CABundle {
	b := &CABundle{
		Name:        n.label(),
		Signers:     d.usesSigners(n, "signers"),
		Destination: d.destination(n, "destination", "local/"+n.label()+".crt"),
		Installs:    d.installs(n, false),
		Change:      d.changeMode(n),
		Range:       n.rng,
		FilesRange:  n.at("files"),
	}
	for i, path := range d.texts(n, "files", forPaths) {
		if path == "" {
			d.errorf(n.itemAt("files", i), ruleInvalidValue, "files: a path cannot be empty.")
		}
		b.Files = append(b.Files, readPath(path))
	}
	if len(b.Signers)+len(b.Files) == 0 && !n.attr("signers").failed() && !n.attr("files").failed() {
		d.errorf(n.rng, ruleEmptyCABundle, "A ca_bundle block needs signers, files or both.")
	}
	return b
}
