package control

import (
	"fmt"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// Match returns the one address that a user means by an ending of it. The index of
// an instance may be left out.
func Match(addresses []string, ending, what string) (string, error) {
	var found []string
	for _, address := range addresses {
		if address == ending {
			return address, nil
		}
		if loop.Address(address).EndsIn(ending) {
			found = append(found, address)
		}
	}
	const most = 8
	switch {
	case len(found) == 0:
		return "", fmt.Errorf("no %s has an address that ends in %q; `reconcile status` lists them", what, ending)
	case len(found) > most:
		found = append(found[:most], fmt.Sprintf("%d more", len(found)-most))
	case len(found) == 1:
		return found[0], nil
	}
	return "", fmt.Errorf("%q could be any of: %s", ending, strings.Join(found, ", "))
}
