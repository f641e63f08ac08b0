//go:build !unix

package rotate

import "io/fs"

const nonblock = 0

func linked(fs.FileInfo) bool { return false }
