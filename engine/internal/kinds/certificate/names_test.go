package certificate

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestNamesFileIsReadAsEditorsSaveIt(t *testing.T) {
	for _, saved := range []string{"b\na\n", "\ufeffb\r\na\r\n", "b # c\ra", "\xff\xfeb\x00\r\x00\n\x00a\x00"} {
		names, err := parseNames([]byte(saved))
		must.NoError(t, err)
		must.Eq(t, []string{"a", "b"}, names)
	}
	_, err := parseNames([]byte("a\r\nb c\r\n"))
	must.ErrorContains(t, err, "line 2 ")
}
