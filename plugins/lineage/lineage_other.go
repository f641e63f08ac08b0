//go:build !linux

package lineage

import "errors"

// Of fails on this system.
func Of(int) (Lineage, error) { return Lineage{}, errors.ErrUnsupported }
