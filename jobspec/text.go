package jobspec

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DecodeText turns a text file as it was saved into UTF-8. A byte-order mark selects
// UTF-8 or UTF-16 and is dropped. Without one the bytes are left as they are.
func DecodeText(saved []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	return text, err
}
