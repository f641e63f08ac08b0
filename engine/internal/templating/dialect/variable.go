package dialect

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// variableItem prints, encodes, tests and is passed to functions as its value.
type variableItem struct {
	Key, Value string
	parent     *query.Var
}

func (i variableItem) String() string               { return i.Value }
func (i variableItem) MarshalText() ([]byte, error) { return []byte(i.Value), nil }
func (i variableItem) Metadata() variableMetadata   { return metadataOf(i.parent) }
func (i variableItem) Parent() wholeVariable {
	return wholeVariable{metadataOf(i.parent), itemsOf(i.parent)}
}

type variableItems map[string]variableItem

type variableTuple struct{ K, V string }

func (v variableItems) Keys() []string { return slices.Sorted(maps.Keys(v)) }

func (v variableItems) Values() []string {
	values := v.Keys()
	for i, key := range values {
		values[i] = v[key].Value
	}
	return values
}

func (v variableItems) Tuples() []variableTuple {
	var tuples []variableTuple
	for _, key := range v.Keys() {
		tuples = append(tuples, variableTuple{key, v[key].Value})
	}
	return tuples
}

func (v variableItems) ItemsMap() map[string]any {
	m := make(map[string]any, len(v))
	for key, item := range v {
		m[key] = item.Value
	}
	return m
}

func (v variableItems) Metadata() variableMetadata { return v.Parent().variableMetadata }

func (v variableItems) Parent() wholeVariable {
	for _, item := range v {
		return item.Parent()
	}
	return wholeVariable{}
}

type wholeVariable struct {
	variableMetadata
	Items variableItems
}

func (v wholeVariable) Metadata() variableMetadata { return v.variableMetadata }

type variableMetadata struct {
	Namespace, Path          string
	CreateIndex, ModifyIndex int64
	CreateTime, ModifyTime   moment
}

func (m variableMetadata) String() string { return m.Path }

// moment is a time that also has itself as the field .Time.
type moment struct{ time.Time }

func metadataOf(v *query.Var) variableMetadata {
	if v == nil {
		return variableMetadata{}
	}
	// The times serve as indexes: unlike a store's revisions, they outlast a move to another store.
	return variableMetadata{cmp.Or(v.Namespace, query.DefaultNamespace), v.Path, max(0, v.Created.UnixMicro()), max(0, v.Modified.UnixMicro()), moment{v.Created.UTC()}, moment{v.Modified.UTC()}}
}

func itemsOf(v *query.Var) variableItems {
	items := variableItems{}
	if v != nil {
		for key, value := range v.Items {
			items[key] = variableItem{key, value, v}
		}
	}
	return items
}

func shapeVariable(_ query.Query, a query.Answer, _ []string) (any, error) {
	return itemsOf(a.Variable), nil
}

func shapeVariables(_ query.Query, a query.Answer, _ []string) (any, error) {
	list := []variableMetadata{}
	for _, v := range a.Variables {
		list = append(list, metadataOf(&v))
	}
	slices.SortFunc(list, func(a, b variableMetadata) int { return cmp.Compare(a.Path, b.Path) })
	return list, nil
}
