package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestDecodeTextGoesByTheMarkAlone(t *testing.T) {
	for saved, want := range map[string]string{
		"":                                 "",
		"a":                                "a",
		"é\r\n":                            "é\r\n",
		"\xef\xbb\xbfé\r\n":                "é\r\n",
		"\xef\xbb\xbf":                     "",
		"a\xef\xbb\xbf":                    "a\xef\xbb\xbf",
		"\xff\xfe\xe9\x00\x3d\xd8\x00\xde": "é😀",
		"\xfe\xff\x00\xe9\x00\r\x00\n":     "é\r\n",
		"a\x00b\x00":                       "a\x00b\x00",
		"caf\xe9":                          "caf\xe9",
		"\xef\xbb\xbfcaf\xe9":              "caf\xe9",
	} {
		got, err := DecodeText([]byte(saved))
		must.NoError(t, err)
		must.Eq(t, want, string(got))
	}
}
