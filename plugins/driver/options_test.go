package driver_test

import (
	"net/netip"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

type shared struct {
	Debug *bool `json:"debug"`
}

type mount struct {
	Target string `json:"target" driver:"required"`
}

type config struct {
	shared
	Image   string         `json:"image,omitempty" driver:"required"`
	Address netip.Addr     `json:"address"`
	Limits  map[string]int `json:"limits"`
	Mounts  []mount        `json:"mount"`
	Skipped func()         `json:"-"`
}

func TestSchemaFollowsTheStruct(t *testing.T) {
	text := driver.Type{Kind: driver.String}
	must.Eq(t, []driver.Option{
		{Name: "debug", Type: driver.Type{Kind: driver.Bool}},
		{Name: "image", Type: text, Required: true},
		{Name: "address", Type: text},
		{Name: "limits", Type: driver.Type{Kind: driver.Map, Elem: &driver.Type{Kind: driver.Number}}},
		{Name: "mount", Type: driver.Type{Kind: driver.List, Elem: &driver.Type{
			Kind: driver.Object, Fields: []driver.Option{{Name: "target", Type: text, Required: true}},
		}}},
	}, driver.OptionsOf[config]())
}

type node struct {
	Next *node `json:"next"`
}

func TestServeNamesAnUnusableOption(t *testing.T) {
	for want, options := range map[string][]driver.Option{
		`"next" is unusable`: driver.OptionsOf[node](),
		`"int" is unusable`:  driver.OptionsOf[int](),
		`"A.B" is unusable`:  driver.OptionsOf[struct{ A []struct{ B any } }](),
		`"M" is unusable`:    driver.OptionsOf[struct{ M map[int]string }](),
		`"Typo" is unusable`: driver.OptionsOf[struct {
			Typo string `driver:"needed"`
		}](),
		`"target" is declared twice`: append(driver.OptionsOf[mount](), driver.OptionsOf[mount]()...),
	} {
		must.ErrorContains(t, driver.Serve(driver.Plugin{Info: driver.Info{Name: "test", Options: options}}), want)
	}
}

func TestDecodeKeepsDefaultsAndRefusesWhatDoesNotFit(t *testing.T) {
	c := config{Image: "default"}
	must.NoError(t, driver.Task{Config: []byte(`{"debug": true, "address": "::1"}`)}.Decode(&c))
	must.Eq(t, "default", c.Image)
	must.True(t, *c.Debug && c.Address.IsLoopback())

	for _, bad := range []string{`{"other": 1}`, `{"limits": {"a": 1.5}}`, `{`} {
		must.ErrorIs(t, driver.Task{Config: []byte(bad)}.Decode(&c), driver.ErrFatal)
	}
}

func TestDecodeNamesTheOptionAndNotItsValue(t *testing.T) {
	for option, bad := range map[string]string{
		"limits":  `{"limits": {"a": 7654.5}}`,
		"address": `{"debug": true, "address": "1.2.3.\"7654"}`,
	} {
		err := driver.Task{Config: []byte(bad)}.Decode(new(config))
		must.ErrorContains(t, err, option)
		must.StrNotContains(t, err.Error(), "7654")
	}
}
