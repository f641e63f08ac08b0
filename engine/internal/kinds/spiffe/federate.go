package spiffe

import (
	"bytes"
	"fmt"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/jobspec"
)

// foreign is what one pass has of a task's federate blocks.
type foreign struct {
	bundles map[string]*bundle // by trust domain; one that was never read is missing
	files   map[string][]byte  // for the record
	result  loop.Result

	// unread says that a source has yet to have its first pass.
	unread bool
}

// parsed spares a pass the parsing of a text that has not changed.
type parsed struct {
	text   []byte
	bundle *bundle
}

// readForeign reads the bundles of other trust domains. The last good one of each stands.
func (n *node) readForeign(p *loop.Pass, e *Endpoint) foreign {
	all := foreign{bundles: map[string]*bundle{}}
	for _, f := range n.spec.Federations {
		var b *bundle
		if f.File != "" {
			b = n.readFile(p, e, f.File, &all)
		} else {
			b = n.readEndpoint(p, e, f, &all)
		}
		if b != nil {
			all.bundles[f.TrustDomain] = b
		}
	}
	return all
}

func (n *node) readFile(p *loop.Pass, e *Endpoint, name string, all *foreign) (b *bundle) {
	in := file.Named(n.env, p, n.task, name)
	all.unread = all.unread || !in.Passed
	var text []byte
	var err error
	if blocked := resource.Missing(in); blocked != nil {
		add(&all.result, *blocked)
	} else {
		text = in.Value.Answer.Text
		if b, err = n.parse(name, text); err != nil {
			add(&all.result, loop.Result{Err: fmt.Errorf("%s: %w", name, err)})
		}
	}
	if b == nil {
		text = e.stored.Files[name]
		if b, err = n.parse(name, text); err != nil {
			return nil // none is stored
		}
	}
	if all.files == nil {
		all.files = map[string][]byte{}
	}
	all.files[name] = text
	return b
}

func (n *node) parse(name string, text []byte) (*bundle, error) {
	if last := n.parsed[name]; last.bundle != nil && bytes.Equal(last.text, text) {
		return last.bundle, nil
	}
	b, err := parseFile(text)
	if err == nil {
		n.parsed[name] = parsed{text, b}
	}
	return b, err
}

func (n *node) readEndpoint(p *loop.Pass, e *Endpoint, f jobspec.Federation, all *foreign) *bundle {
	from := BundleEndpoint{URL: f.URL, ID: f.EndpointID}
	if f.CAFile != "" {
		trusted := n.readFile(p, e, f.CAFile, all)
		if trusted == nil {
			return nil
		}
		if from.Roots = trusted.roots; len(from.Roots) == 0 {
			add(&all.result, loop.Result{Err: fmt.Errorf("%s: it holds no root certificate", f.CAFile)})
			return nil
		}
	}
	in := loop.Need[fetched](p, n.sockets.federation(f.TrustDomain, from))
	all.unread = all.unread || !in.Passed
	if in.Value == nil || in.Err != nil {
		add(&all.result, resource.Blocked(in))
	}
	if in.Value == nil {
		// After an edit of the block, the old bundle stands until there is a new one.
		if o := e.current(); o != nil {
			return o.bundles[f.TrustDomain]
		}
		return nil
	}
	return in.Value.bundle
}
