//go:build !unix

package main

import (
	"io/fs"
	"os"
)

// copyOwner has nothing to do where a new file inherits its access from its folder.
func copyOwner(*os.File, fs.FileInfo) error { return nil }
