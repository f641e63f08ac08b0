package registryauth

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestDockerFindsItsDefaultRegistryUnderItsOwnKey(t *testing.T) {
	must.EqJSON(t, `{"auths": {
		"r.test:5000":                 {"auth": "dTpwOnE="},
		"docker.io":                   {"auth": "dTpwOnE="},
		"https://index.docker.io/v1/": {"auth": "dTpwOnE="}
	}}`, string(dockerConfig([]string{"r.test:5000", "docker.io"}, "u", []byte("p:q"))))
}

func TestFieldIsFoundInEitherVersionOfKV(t *testing.T) {
	for data, want := range map[string]string{
		`{"token": " one\n"}`:                        "one",
		`{"data": {"token": "two"}, "metadata": {}}`: "two",
		`{"data": "x", "metadata": 1, "token": "3"}`: "3",
		`{"token": 12345678901234567890}`:            "12345678901234567890",
		`{"other": "x"}`:                             "",
		``:                                           "",
	} {
		got, err := field([]byte(data), "token")
		must.NoError(t, err)
		must.Eq(t, want, string(got))
	}
	_, err := field([]byte(`{"token": [1]}`), "token")
	must.EqError(t, err, "is not a string or a number")
}
