package dialect

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

const envText = "A=1\n# comment\n\nexport B = \"x\\ny\" # why\nC='\"'\nD=\nA=2"

func TestEnvTextIsReadTheSameHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{envText, envText + "\n", "\uFEFF" + strings.ReplaceAll(envText, "\n", "\r\n")} {
		env, err := ParseEnv([]byte(text))
		must.NoError(t, err)
		must.Eq(t, map[string]string{"A": "2", "B": "x\ny", "C": `"`, "D": ""}, env)
	}
}

func TestEnvErrorsGiveTheLineAndNothingOnIt(t *testing.T) {
	for line, want := range map[string]string{
		"ZZ":                              "expected KEY=VALUE",
		"Z%=Z":                            "a name must",
		`K=Z"Z`:                           "unmatched quote",
		`K="\Z"`:                          "invalid escape",
		`K="Z\u0000"`:                     "NUL",
		"K=" + strings.Repeat("Z", 1<<16): "longer than",
	} {
		_, err := ParseEnv([]byte("A=1\r\n" + line))
		must.ErrorContains(t, err, want)
		must.StrHasPrefix(t, "line 2: ", err.Error())
		must.False(t, strings.ContainsAny(err.Error(), "Z%"))
	}
}

func FuzzEnv(f *testing.F) {
	for _, seed := range []string{envText, "\uFEFFA=\"\\ud83d\\ude00\"\r\n", "\xff\xfeA\x00", "=", `A="\u12`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		env, err := ParseEnv(text)
		if err != nil {
			must.StrHasPrefix(t, "line ", err.Error())
		}
		for name, value := range env {
			must.NotEq(t, "", name)
			must.StrNotContains(t, name, "=")
			must.StrNotContains(t, name+value, "\x00")
		}
	})
}
