package dialect

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"text/template/parse"
)

const memoFormat = 1

// Memo holds the results of functions that are random or tell the time, so that
// rendering the same text from the same answers gives the same bytes. The zero
// value is empty. It may hold keys and passwords: store it sealed.
type Memo struct {
	Format  int                        `json:"format,omitempty"`
	Results map[string]json.RawMessage `json:"results,omitempty"`
}

// remember gives the result of an impure call. A call is known by its place in
// the text, its arguments, and how often it was made before in this render.
func (r *run) remember(pos parse.Pos, name string, args []reflect.Value, result reflect.Type, compute func() (any, error)) (any, error) {
	if r.in.Memo.Format > memoFormat {
		return nil, refusal("its stored result was written by a newer release")
	}
	callAt := func(pos int) string {
		digest := sha256.New()
		fmt.Fprintln(digest, pos, name)
		for _, arg := range args {
			fmt.Fprintf(digest, "%q\n", fmt.Sprint(arg.Interface()))
		}
		return fmt.Sprintf("%.16x", digest.Sum(nil))
	}
	if r.results == nil {
		r.results, r.repeats = map[string]json.RawMessage{}, map[string]int{}
	}
	call := callAt(int(pos))
	turn := fmt.Sprintf(".%d", r.repeats[call])
	key := call + turn
	r.repeats[call]++
	if len(r.results) == maxItems {
		return nil, refusef("more than %d results would have to be stored", maxItems)
	}

	stored, ok := r.in.Memo.Results[key]
	if !ok && len(r.in.Memo.Results) > 0 {
		// A stored place may count each CRLF of a source file as one byte.
		stored, ok = r.in.Memo.Results[callAt(int(pos)-strings.Count(r.t.text[:pos], "\r\n"))+turn]
	}
	if !ok {
		v, err := compute()
		if err != nil {
			return nil, err
		}
		if stored, err = json.Marshal(v); err != nil {
			return nil, err
		}
	}
	// A new result is decoded too, so that it cannot differ from a stored one.
	v := reflect.New(result)
	if json.Unmarshal(stored, v.Interface()) != nil {
		return nil, refusal("its stored result is damaged")
	}
	r.results[key] = stored
	return v.Elem().Interface(), nil
}

// memo gives the results to keep. Only a complete render shows which of the
// earlier ones are of no more use.
func (r *run) memo(complete bool) Memo {
	if r.in.Memo.Format > memoFormat {
		return r.in.Memo
	}
	results := map[string]json.RawMessage{}
	if !complete {
		maps.Copy(results, r.in.Memo.Results)
	}
	maps.Copy(results, r.results)
	if len(results) == 0 {
		return Memo{}
	}
	return Memo{Format: memoFormat, Results: results}
}
