// Package capped keeps the start of a command's output, which may be of any length.
package capped

// Buffer keeps the first Limit bytes that are written to it, and discards the rest.
type Buffer struct {
	Limit int
	Bytes []byte
}

// Write never fails, so that the command is not stopped by a closed pipe.
func (b *Buffer) Write(p []byte) (int, error) {
	b.Bytes = append(b.Bytes, p[:min(len(p), b.Limit-len(b.Bytes))]...)
	return len(p), nil
}
