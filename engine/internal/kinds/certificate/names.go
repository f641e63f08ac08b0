package certificate

import (
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/idna"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/jobspec"
)

// maxFileNames keeps a leaf small enough for a handshake.
const maxFileNames = 1000

func (n *node) readNames(p *loop.Pass) ([]string, loop.Result) {
	if n.spec.NamesFile == "" {
		return nil, loop.Result{}
	}
	in := file.Named(n.Env, p, n.Task, n.spec.NamesFile)
	if blocked := resource.Missing(in); blocked != nil {
		return nil, *blocked
	}
	names, err := parseNames(in.Value.Answer.Text)
	if err != nil {
		return nil, loop.Result{Err: fmt.Errorf("names_file %s: %w", n.spec.NamesFile, err)}
	}
	return names, loop.Result{}
}

// parseNames reads one host name or address a line, with blank lines and # comments.
func parseNames(saved []byte) ([]string, error) {
	text, err := jobspec.DecodeText(saved)
	if err != nil {
		return nil, err
	}
	var names []string
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		name, ok := parseName(line)
		if !ok {
			// The line is not quoted: the wrong file may have been named.
			return nil, fmt.Errorf("line %d is neither a host name nor an IP address", i+1)
		}
		names = append(names, name)
	}
	if names = sortedSet(names); len(names) > maxFileNames {
		return nil, fmt.Errorf("it holds more than %d names", maxFileNames)
	}
	return names, nil
}

// parseName returns a host name or an address as a certificate holds it.
func parseName(text string) (name string, ok bool) {
	if ip, err := netip.ParseAddr(text); err == nil && ip.Zone() == "" {
		return ip.Unmap().String(), true
	}
	host, wildcard := strings.CutPrefix(strings.TrimSuffix(text, "."), "*.")
	host, err := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.VerifyDNSLength(true)).ToASCII(host)
	if wildcard {
		host = "*." + host
	}
	return host, err == nil
}
