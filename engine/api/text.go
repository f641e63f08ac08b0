package api

import (
	"strconv"
	"strings"
	"unicode"
)

// Printable spells out control characters, so that what users and tasks wrote
// can neither steer a terminal nor pass for a line of ours.
func Printable(text string) string {
	unsafe := func(r rune) bool {
		return r != '\t' && (unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp))
	}
	text = strings.ToValidUTF8(text, "\ufffd")
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if unsafe(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
