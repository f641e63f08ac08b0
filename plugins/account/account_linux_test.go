package account

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestLookup(t *testing.T) {
	type found struct {
		UID, GID int
		Name     string
		HasHome  bool
	}
	for spec, want := range map[string]found{
		"root":       {0, 0, "root", true},
		"0":          {0, 0, "root", true},
		"root:54321": {0, 54321, "root", true},
		"54321":      {54321, -1, "54321", false},
		"54321:root": {54321, 0, "54321", false},
	} {
		a, err := Lookup(spec)
		must.NoError(t, err)
		must.Eq(t, want, found{a.UID, a.GID, a.Name, a.Home != ""}, must.Sprint(spec))
	}
	for _, spec := range []string{"", ":0", "0:", "no-such-user", "0:no-such-group", "4294967295", "-1"} {
		_, err := Lookup(spec)
		must.ErrorIs(t, err, ErrInvalid, must.Sprint(spec))
	}
}
